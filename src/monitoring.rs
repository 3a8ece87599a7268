//! What the operator's and the processor's HTTP endpoints have in common.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::AtomicU64;

use anyhow::Context;
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpSocket};

pub type Labels = Vec<(&'static str, String)>;
pub type Counters = Family<Labels, Counter>;
pub type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

pub fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.to_owned())).into()
}

pub fn render(registry: &Registry) -> String {
    let mut text = String::new();
    // Writing to a String cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, registry);
    text
}

/// Serves `routes`, `/metrics` and `/healthz` in the background.
pub async fn serve(
    address: SocketAddr,
    routes: Router,
    metrics: impl Fn() -> String + Clone + Send + Sync + 'static,
) -> anyhow::Result<()> {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let metrics = move || std::future::ready(([(CONTENT_TYPE, OPEN_METRICS)], metrics()));
    let routes = routes.route("/metrics", get(metrics)).route("/healthz", get("ok"));
    let listener = listen(address).with_context(|| format!("cannot listen on {address}"))?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

/// `[::]` stands for IPv4 too, whatever the node's default is, and also on a node that has no IPv6.
fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => match TcpSocket::new_v6() {
            Ok(socket) => socket2::SockRef::from(&socket).set_only_v6(false).map(|()| socket)?,
            Err(_) if address.ip().is_unspecified() => return listen((Ipv4Addr::UNSPECIFIED, address.port()).into()),
            Err(error) => return Err(error),
        },
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

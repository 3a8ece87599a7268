//! All tests that drive `rdi` from outside, against real servers, in one binary.

mod chart;
mod cli;
mod controller;
mod docs;
mod faults;
mod generated;
mod import;
mod monitoring;
mod node;
mod node_postgres;
mod node_trouble;
mod postgres_backfill;
mod postgres_hazards;
mod postgres_setup;
mod properties;
mod scenarios;
mod servers;
mod support;
mod validate;

use std::process::ExitCode;

use libtest_mimic::Arguments;

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    // The tests mostly wait.
    arguments.test_threads.get_or_insert(4);
    let suites = [
        node::tests,
        node_trouble::tests,
        node_postgres::tests,
        postgres_hazards::tests,
        postgres_backfill::tests,
        postgres_setup::tests,
        controller::tests,
        chart::tests,
        monitoring::tests,
        import::tests,
        faults::tests,
        servers::tests,
        scenarios::tests,
        cli::tests,
        validate::tests,
        docs::tests,
        generated::tests,
        properties::tests,
    ];
    let conclusion = libtest_mimic::run(&arguments, suites.iter().flat_map(|suite| suite()).collect());
    support::cluster::uninstall();
    conclusion.exit_code()
}

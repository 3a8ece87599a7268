//! All tests that drive `rdi` from outside, against real servers, in one binary.

mod background_check;
mod batches;
mod bounds;
mod chart;
mod cli;
mod collector;
mod connections;
mod controller;
mod controller_outages;
mod database_cases;
mod dead_letters;
mod debezium_settings;
mod demanding_servers;
mod deployments;
mod diff;
mod docs;
mod explain;
mod external_tables;
mod faults;
mod generated;
mod healing;
mod import;
mod includes;
mod init;
mod job_tests;
mod layout;
mod messages;
mod monitoring;
mod mysql_gtid_mode;
mod mysql_hazards;
mod mysql_setup;
mod mysql_values;
mod node;
mod node_argocd;
mod node_collector;
mod node_databases;
mod node_defaults;
mod node_edits;
mod node_errors;
mod node_platform;
mod node_verify;
mod postgres_backfill;
mod postgres_failover;
mod postgres_hazards;
mod postgres_oddities;
mod postgres_setup;
mod postgres_tls;
mod properties;
mod races;
mod reload;
mod row_index;
mod scenarios;
mod servers;
mod soak;
mod support;
mod upgrade;
mod validate;
mod verify;
mod verify_busy;
mod wait;

use std::process::ExitCode;

use libtest_mimic::Arguments;

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    // The tests mostly wait.
    arguments.test_threads.get_or_insert(4);
    let suites = [
        node::tests,
        node_edits::tests,
        node_argocd::tests,
        // Light ones, which run while the tests that own the operator keep all other node tests waiting.
        controller::tests,
        controller_outages::tests,
        chart::tests,
        node_errors::tests,
        node_collector::tests,
        collector::tests,
        debezium_settings::tests,
        node_databases::tests,
        node_defaults::tests,
        node_verify::tests,
        node_platform::tests,
        soak::tests,
        demanding_servers::tests,
        database_cases::tests,
        upgrade::tests,
        external_tables::tests,
        messages::tests,
        postgres_hazards::tests,
        mysql_hazards::tests,
        mysql_gtid_mode::tests,
        mysql_setup::tests,
        mysql_values::tests,
        bounds::tests,
        batches::tests,
        races::tests,
        reload::tests,
        row_index::tests,
        includes::tests,
        dead_letters::tests,
        deployments::tests,
        healing::tests,
        postgres_oddities::tests,
        verify::tests,
        verify_busy::tests,
        background_check::tests,
        explain::tests,
        diff::tests,
        wait::tests,
        init::tests,
        job_tests::tests,
        postgres_backfill::tests,
        postgres_setup::tests,
        postgres_tls::tests,
        postgres_failover::tests,
        connections::tests,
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
        layout::tests,
    ];
    let mut trials: Vec<_> = suites.iter().flat_map(|suite| suite()).collect();
    if let Some(filter) = arguments.filter.take_if(|filter| filter.contains(',')) {
        trials.retain(|trial| filter.split(',').any(|part| trial.name().contains(part)));
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    support::cluster::uninstall();
    conclusion.exit_code()
}

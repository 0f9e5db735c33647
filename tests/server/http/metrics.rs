//! The Prometheus page, the probes, and the files in `deploy/` that rely on them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{call, fetch, status};
use crate::harness::{Ensemble, Nodes, Server, Wait, wait_until};

/// By name and labels.
fn scrape(server: &Server) -> BTreeMap<String, f64> {
    let page = String::from_utf8(fetch(server.http_address, "GET", "/metrics", &[]).into_body());
    let sample = |line: &str| line.rsplit_once(' ').map(|(k, v)| (k.into(), v.parse().unwrap()));
    page.unwrap().lines().filter(|line| !line.starts_with('#')).filter_map(sample).collect()
}

#[test]
fn histograms_count_each_request_commit_and_flush() {
    let server = Server::standalone("io.threads=2");
    let clients = [server.client(), server.client()];
    let before = scrape(&server);
    for (client, path) in clients.iter().zip(["/a", "/b"]) {
        client.make(path, b"");
        (0..50).for_each(|_| drop(client.get_data(path).wait().unwrap()));
    }
    let after = scrape(&server);
    let grown = |name: &str| after[name] - before[name];
    assert_eq!(grown(r#"zabra_request_duration_seconds_count{kind="write"}"#), 2.0);
    // Pings count as reads.
    assert!((100.0..110.0).contains(&grown("readlatency_count")) && grown("readlatency_sum") > 0.0);
    for name in ["znode_count", "commit_count", "zabra_commit_duration_seconds_count"] {
        assert_eq!(grown(name), 2.0, "{name}");
    }
    assert!(grown("zabra_flush_duration_seconds_count") >= 1.0);
    assert!(grown("zabra_commit_duration_seconds_sum") > 0.0);
}

#[test]
fn without_a_quorum_a_server_is_live_and_has_metrics_but_is_not_ready() {
    let mut ensemble = Ensemble::of(3, "");
    let (leader, [left, other]) = ensemble.roles();
    let address = ensemble[left].http_address;
    assert_eq!((status(address, "/live"), status(address, "/ready")), (200, 200));
    let elections = scrape(&ensemble[left])["looking_count"];
    ensemble[other].kill();
    ensemble[leader].kill();
    wait_until("it is not ready", || status(address, "/ready") == 503);
    assert_eq!(status(address, "/live"), 200);
    let metrics = scrape(&ensemble[left]);
    assert_eq!((metrics["zabra_ready"], metrics[r#"zabra_role{role="looking"}"#]), (0.0, 1.0));
    assert!(metrics["looking_count"] > elections && metrics["znode_count"] > 0.0);
    let (code, fields) = call(&ensemble[left], "GET", "ruok", &[]);
    assert!(code == 200 && fields["error"].is_string());

    ensemble.start_only([leader]);
    wait_until("it is ready again", || status(address, "/ready") == 200);
}

#[test]
fn each_metric_in_the_alerts_and_the_dashboard_is_exported() {
    let dashboard: Value =
        serde_json::from_str(include_str!("../../../deploy/grafana-dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules = include_str!("../../../deploy/alerts.yml").split("expr:").skip(1);
    let queries = (targets.map(|target| target["expr"].as_str().unwrap()))
        .chain(rules.map(|rule| rule.split("labels:").next().unwrap()));
    let mut named = BTreeSet::new();
    for query in queries {
        // ZooKeeper's names have no prefix, so each comes with the ensemble's job.
        let (selectors, _) = query.rsplit_once("{job=").expect("a query selects its job");
        let is_boundary = |c: char| !c.is_ascii_alphanumeric() && c != '_';
        named.extend(selectors.split("{job=").flat_map(|text| text.rsplit(is_boundary).next()));
    }
    assert!(named.remove("up") && named.len() > 20);

    let ensemble = Ensemble::of(3, "");
    let page = scrape(&ensemble[ensemble.leader()]);
    let exported: BTreeSet<_> = page.keys().flat_map(|key| key.split('{').next()).collect();
    assert_eq!(named.difference(&exported).next(), None);
}

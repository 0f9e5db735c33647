//! The Prometheus page: ZooKeeper's names as its own exporter has them, and Zabra's histograms.

use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};

use super::monitor::measurements;
use super::{Mode, Reporter, Resources, Status};
use crate::histogram::Histogram;

pub const METRICS_TYPE: &str = prometheus::TEXT_FORMAT;

impl Reporter {
    pub fn metrics(&self, status: &Status, resources: Resources) -> String {
        let mut page = Page::default();
        page.add_zookeepers(status, measurements(status, resources, &status.membership));
        page.add_state(status, status.membership.members.len());
        page.add_latencies(status);
        page.add_resources(resources);
        page.0.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&page.0).expect("each family has a name and a metric")
    }
}

#[derive(Default)]
struct Page(Vec<MetricFamily>);

impl Page {
    fn add_zookeepers(&mut self, status: &Status, words: Vec<(&str, serde_json::Value)>) {
        for (name, value) in words {
            if let Some(number) = value.as_f64() {
                self.gauge(name, &format!("zk_{name} of the mntr word."), number);
            }
        }
        let replica = &status.replica;
        self.counter("proposal_count", "Transactions logged.", replica.proposed_txns as f64);
        self.counter("commit_count", "Transactions applied.", replica.applied_txns as f64);
        self.counter("looking_count", "Elections entered.", replica.elections as f64);
        for (name, help, histogram) in [
            ("readlatency", "Milliseconds for a read.", &status.clients.latencies.reads),
            ("updatelatency", "Milliseconds for a write.", &status.clients.latencies.writes),
            ("fsynctime", "Milliseconds for a flush of the log.", &status.flush_latency),
        ] {
            let (mut metric, mut summary) = (Metric::default(), proto::Summary::default());
            summary.set_sample_count(histogram.count());
            summary.set_sample_sum(histogram.sum().as_secs_f64() * 1e3);
            metric.set_summary(summary);
            self.add(name, help, MetricType::SUMMARY, [metric]);
        }
    }

    fn add_state(&mut self, status: &Status, members: usize) {
        let version = labelled(gauge(1.0), "version", env!("CARGO_PKG_VERSION"));
        self.add("zabra_build_info", "The release, as a label.", MetricType::GAUGE, [version]);
        let modes = [
            Mode::Standalone,
            Mode::Leader,
            Mode::Follower,
            Mode::Observer,
            Mode::ReadOnly,
            Mode::Looking,
        ]
        .map(|mode| labelled(gauge((mode == status.mode).into()), "role", mode));
        self.add("zabra_role", "1 for the present role.", MetricType::GAUGE, modes);
        let is_ready = status.is_serving() && !status.is_read_only();
        self.gauge("zabra_ready", "1 while serving clients, writes included.", is_ready.into());
        self.gauge("zabra_members", "Servers in the configuration.", members as f64);
        self.gauge("zabra_peers", "Other servers that are heard from.", status.peers.len() as f64);
        self.gauge("zabra_epoch", "Epoch of the last applied zxid.", status.zxid.epoch().into());
        let lags = status.lags().map(|(id, lag)| labelled(gauge(lag as f64), "member", id));
        let help = "On a leader, committed transactions that a member has not acknowledged.";
        self.add("zabra_member_lag_transactions", help, MetricType::GAUGE, lags);
        let (taken, failed) = (status.snapshots.taken as f64, status.snapshots.failed as f64);
        self.counter("zabra_snapshots_total", "Snapshots taken.", taken);
        self.counter("zabra_snapshot_failures_total", "Snapshots that were not written.", failed);
    }

    fn add_latencies(&mut self, status: &Status) {
        let latencies = &status.clients.latencies;
        let requests = [("read", &latencies.reads), ("write", &latencies.writes)]
            .map(|(kind, latency)| labelled(histogram(latency), "kind", kind));
        let kind = MetricType::HISTOGRAM;
        self.add("zabra_request_duration_seconds", "From request to reply.", kind, requests);
        let (commits, flushes) = (&status.replica.commit_latency, &status.flush_latency);
        let help = "From logging a batch to applying it.";
        self.add("zabra_commit_duration_seconds", help, kind, [histogram(commits)]);
        let help = "Writing and flushing the log.";
        self.add("zabra_flush_duration_seconds", help, kind, [histogram(flushes)]);
    }

    fn add_resources(&mut self, resources: Resources) {
        let processor = resources.processor_time.as_secs_f64();
        self.counter("process_cpu_seconds_total", "Processor time.", processor);
        for (name, help, bytes) in [
            ("process_resident_memory_bytes", "Resident memory.", resources.resident_bytes),
            ("zabra_snapshot_bytes", "Size of the snapshot files.", resources.state_bytes),
            ("zabra_log_bytes", "Size of the log's files.", resources.log_bytes),
            ("zabra_disk_free_bytes", "Room on the fuller data disk.", resources.free_bytes),
        ] {
            self.gauge(name, help, bytes as f64);
        }
    }

    fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.add(name, help, MetricType::GAUGE, [gauge(value)]);
    }

    fn counter(&mut self, name: &str, help: &str, value: f64) {
        let (mut metric, mut counter) = (Metric::default(), proto::Counter::default());
        counter.set_value(value);
        metric.set_counter(counter);
        self.add(name, help, MetricType::COUNTER, [metric]);
    }

    fn add(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        metrics: impl IntoIterator<Item = Metric>,
    ) {
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(metrics.into_iter().collect());
        self.0.push(family);
    }
}

fn gauge(value: f64) -> Metric {
    let (mut metric, mut gauge) = (Metric::default(), proto::Gauge::default());
    gauge.set_value(value);
    metric.set_gauge(gauge);
    metric
}

fn histogram(counted: &Histogram) -> Metric {
    let buckets = counted.cumulative().map(|(bound, count)| {
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(bound.as_secs_f64());
        bucket.set_cumulative_count(count);
        bucket
    });
    let (mut metric, mut histogram) = (Metric::default(), proto::Histogram::default());
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(counted.count());
    histogram.set_sample_sum(counted.sum().as_secs_f64());
    metric.set_histogram(histogram);
    metric
}

fn labelled(mut metric: Metric, name: &str, value: impl ToString) -> Metric {
    let mut label = LabelPair::default();
    label.set_name(name.into());
    label.set_value(value.to_string());
    metric.set_label(vec![label]);
    metric
}

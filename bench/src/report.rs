//! The result of a run, as JSON or as a table.

use std::fmt;

use indicatif::HumanCount;
use serde::Serialize;

use crate::args::Plan;
use crate::meter::Measured;

/// The distribution has this many points for each further nine, up to 99.999%.
const POINTS_A_DECADE: u32 = 10;
const DECADES: u32 = 5;

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    plan: Plan,
    operations: u64,
    seconds: f64,
    per_second: f64,
    latency_us: Latency,
    /// Pairs of a quantile and its latency, as far as there are samples to tell.
    distribution_us: Vec<(f64, f64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    watches_set_per_second: Option<f64>,
    #[serde(flatten)]
    outage: Option<Outage>,
    /// The root of the znodes that were left on the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    kept: Option<String>,
}

#[derive(Debug, Serialize)]
struct Latency {
    p50: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

/// What the failover probe's client went through.
#[derive(Debug, Default, Serialize)]
pub struct Outage {
    pub longest_gap_us: f64,
    pub dropped_connections: u32,
}

impl Report {
    pub fn new(plan: &Plan, measured: &Measured) -> Self {
        let micros = |quantile| measured.nanos.value_at_quantile(quantile) as f64 / 1e3;
        let (operations, seconds) = (measured.nanos.len(), measured.elapsed.as_secs_f64());
        let distribution_us = (0..=DECADES * POINTS_A_DECADE)
            .map(|point| 10_f64.powf(f64::from(point) / f64::from(POINTS_A_DECADE)))
            .take_while(|&one_in| one_in <= operations as f64)
            .map(|one_in| (1.0 - one_in.recip(), micros(1.0 - one_in.recip())))
            .collect();
        Self {
            plan: plan.clone(),
            distribution_us,
            watches_set_per_second: None,
            operations,
            seconds,
            per_second: operations as f64 / seconds,
            latency_us: Latency {
                p50: micros(0.5),
                p99: micros(0.99),
                p999: micros(0.999),
                max: micros(1.0),
            },
            outage: None,
            kept: None,
        }
    }

    pub fn with_outage(self, outage: Outage) -> Self {
        Self { outage: Some(outage), ..self }
    }

    pub fn with_watches_set(self, per_second: f64) -> Self {
        Self { watches_set_per_second: Some(per_second), ..self }
    }

    pub fn keeping(self, root: String) -> Self {
        Self { kept: Some(root), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.operations == 0
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Plan { workload, connections, depth, rate, value_size, .. } = self.plan;
        let offered = rate.map(|rate| format!(" of {} offered", HumanCount(rate.into())));
        let per_second = HumanCount(self.per_second.round() as u64);
        let workload = format!("{workload:?}, {connections} × {depth}, {value_size}-byte values");
        let mut rows = vec![
            ("workload", workload.to_lowercase()),
            ("operations", format!("{} in {:.2} s", HumanCount(self.operations), self.seconds)),
            ("a second", format!("{per_second}{}", offered.unwrap_or_default())),
            ("p50", time(self.latency_us.p50)),
            ("p99", time(self.latency_us.p99)),
            ("p99.9", time(self.latency_us.p999)),
            ("max", time(self.latency_us.max)),
        ];
        if let Some(outage) = &self.outage {
            rows.push(("longest gap", time(outage.longest_gap_us)));
            rows.push(("dropped", format!("{} times", outage.dropped_connections)));
        }
        if let Some(rate) = self.watches_set_per_second {
            rows.push(("watches set", format!("{} a second", HumanCount(rate as u64))));
        }
        rows.extend(self.kept.clone().map(|root| ("kept under", root)));
        let lines: Vec<_> = rows.iter().map(|(name, text)| format!("{name:<13}{text}")).collect();
        f.write_str(&lines.join("\n"))
    }
}

fn time(micros: f64) -> String {
    match micros {
        ..1e3 => format!("{micros:.0} µs"),
        ..1e6 => format!("{:.2} ms", micros / 1e3),
        _ => format!("{:.2} s", micros / 1e6),
    }
}

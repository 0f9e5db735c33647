//! `zabractl top`: the difference between two surveys, again and again.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::termios::tcgetwinsize;
use serde::Serialize;
use ureq::http::Method;
use zabra::admin::{Activity, Figures};
use zabra::histogram::Histogram;

use super::http::HttpPort;
use super::survey::{Member, Patience, survey};
use super::table::{cell, heading, millis, millis_cell, table};
use crate::Verdict;
use crate::connection::{Connection, seconds};

/// A server samples for one asker at a time, so a request may wait for others' turns.
const ACTIVITY_TIMEOUT: Duration = Duration::from_secs(45);
const CURSOR_HOME: &str = "\x1b[H";
const ERASE_LINE: &str = "\x1b[K";
const ERASE_BELOW: &str = "\x1b[J";

#[derive(clap::Args)]
pub struct Arguments {
    /// Measure one interval, and exit
    #[arg(long)]
    once: bool,
    /// Print one JSON object an interval, each on a line
    #[arg(long)]
    json: bool,
    /// From 0.1 to 10
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = interval)]
    interval: Duration,
    /// How many paths and clients to list
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u8).range(..=100))]
    rows: u8,
    #[command(flatten)]
    patience: Patience,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let interval = seconds(text).ok().filter(|time| (100..=10_000).contains(&time.as_millis()));
    interval.ok_or("expected 0.1 to 10 seconds")
}

#[derive(Default, Serialize)]
struct Frame {
    members: Vec<Rates>,
    paths: Vec<PathRates>,
    clients: Vec<ClientRate>,
    /// Why something is missing.
    notes: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Rates {
    id: Option<u32>,
    address: Option<String>,
    role: String,
    requests_per_second: Option<u64>,
    writes_per_second: Option<u64>,
    read_p99_ms: Option<f64>,
    write_p50_ms: Option<f64>,
    write_p99_ms: Option<f64>,
    commit_p99_ms: Option<f64>,
    flush_p99_ms: Option<f64>,
    connections: Option<u64>,
    outstanding: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PathRates {
    path: String,
    reads_per_second: f64,
    writes_per_second: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ClientRate {
    address: String,
    session: String,
    server: Option<u32>,
    requests_per_second: f64,
}

pub fn run(arguments: &Arguments, connection: &Connection) -> Result<Verdict> {
    let mut before = survey(connection, arguments.patience.timeout)?;
    loop {
        let mut frame = Frame::default();
        frame.add_activity(&before, connection, arguments);
        before = match survey(connection, arguments.patience.timeout) {
            Ok(after) => {
                frame.members = after.iter().map(|member| rates(member, &before)).collect();
                after
            }
            Err(error) if arguments.once => return Err(error),
            // An outage is just what someone may be watching for.
            Err(error) => {
                frame.notes = vec![error.to_string()];
                Vec::new()
            }
        };
        io::stdout().write_all(frame.render(arguments)?.as_bytes())?;
        io::stdout().flush()?;
        if arguments.once {
            return Ok(Verdict::Sound);
        }
    }
}

fn rates(member: &Member, before: &[Member]) -> Rates {
    let mut rates = Rates {
        id: member.id,
        address: member.address.clone(),
        role: member.role(),
        connections: member.number(|figures| figures.connections, |summary| summary.connections),
        outstanding: member.number(|figures| figures.outstanding, |summary| summary.outstanding),
        ..Rates::default()
    };
    let per_second =
        |count, time: Duration| Some((count as f64 / time.as_secs_f64()).round() as u64);
    let Some(earlier) = before.iter().find(|earlier| earlier.address == member.address) else {
        return rates;
    };
    if let (Some(now), Some(then)) = (member.figures(), earlier.figures())
        && now.instance == then.instance
    {
        let recent = |of: fn(&Figures) -> &Histogram| of(now).since(of(then));
        let (reads, writes) = (recent(|f| &f.read_latency), recent(|f| &f.write_latency));
        let time = now.uptime.saturating_sub(then.uptime);
        rates.requests_per_second = per_second(reads.count().saturating_add(writes.count()), time);
        rates.writes_per_second = per_second(writes.count(), time);
        rates.read_p99_ms = millis(reads.quantile(0.99));
        rates.write_p50_ms = millis(writes.quantile(0.5));
        rates.write_p99_ms = millis(writes.quantile(0.99));
        rates.commit_p99_ms = millis(recent(|f| &f.commit_latency).quantile(0.99));
        rates.flush_p99_ms = millis(recent(|f| &f.flush_latency).quantile(0.99));
    } else if let (Some(now), Some(then)) = (member.summary(), earlier.summary()) {
        let count = now.received.zip(then.received).and_then(|(now, then)| now.checked_sub(then));
        rates.requests_per_second = count.and_then(|count| per_second(count, now.at - then.at));
    }
    rates
}

impl Frame {
    /// Takes one interval, in which all the members sample their traffic.
    fn add_activity(&mut self, members: &[Member], connection: &Connection, arguments: &Arguments) {
        let command = &format!("activity?millis={}", arguments.interval.as_millis());
        let ask = |member: &Member| {
            HttpPort::of(member, connection)?.call::<Activity>(
                Method::GET,
                command,
                ACTIVITY_TIMEOUT,
            )
        };
        let answers: Vec<_> = thread::scope(|scope| {
            let asked = members.iter().filter(|member| member.mode().is_some());
            let threads: Vec<_> = asked.map(|m| (m.id, scope.spawn(|| ask(m)))).collect();
            thread::sleep(arguments.interval);
            threads.into_iter().map(|(id, t)| (id, t.join().expect("it does not panic"))).collect()
        });
        let mut paths = BTreeMap::<String, (f64, f64)>::new();
        for (server, answer) in answers {
            let Activity { seconds, paths: own, clients } = answer.unwrap_or_else(|error| {
                self.notes.push(format!("Paths and clients are missing: {error:#}"));
                Activity::default()
            });
            let rate = |count| (count as f64 / seconds * 10.0).round() / 10.0;
            for hot in own {
                let (reads, writes) = paths.entry(hot.path).or_default();
                (*reads, *writes) = (*reads + rate(hot.reads), *writes + rate(hot.writes));
            }
            self.clients.extend(clients.into_iter().map(|client| ClientRate {
                address: client.address.to_string(),
                session: client.session,
                server,
                requests_per_second: rate(client.requests),
            }));
        }
        self.notes.dedup();
        self.paths.extend(paths.into_iter().map(
            |(path, (reads_per_second, writes_per_second))| PathRates {
                path,
                reads_per_second,
                writes_per_second,
            },
        ));
        let load = |path: &PathRates| path.reads_per_second + path.writes_per_second;
        self.paths.sort_by(|a, b| load(b).total_cmp(&load(a)));
        self.clients.sort_by(|a, b| b.requests_per_second.total_cmp(&a.requests_per_second));
        self.paths.truncate(arguments.rows.into());
        self.clients.truncate(arguments.rows.into());
    }

    /// On a terminal, each frame is drawn over the last. No mode is set, so none needs restoring.
    fn render(&self, arguments: &Arguments) -> Result<String> {
        if arguments.json {
            return Ok(serde_json::to_string(self)? + "\n");
        }
        let window = tcgetwinsize(io::stdout()).ok().filter(|w| w.ws_row > 0 && !arguments.once);
        let Some(window) = window else {
            return Ok(self.text(usize::MAX) + if arguments.once { "" } else { "\n" });
        };
        let (width, height) = (usize::from(window.ws_col).max(1), usize::from(window.ws_row) - 1);
        let notes: usize = self.notes.iter().map(|note| note.len().div_ceil(width) + 1).sum();
        // Three headings and two gaps; the two lists share the rest.
        let text = self.text(height.saturating_sub(self.members.len() + notes + 5) / 2);
        let draw = |line: &str| {
            // A note ends with its remedy, so it wraps.
            let width =
                if self.notes.iter().any(|note| note == line) { usize::MAX } else { width - 1 };
            format!("{}{ERASE_LINE}\n", line.chars().take(width).collect::<String>())
        };
        let lines: String = text.lines().take(height).map(draw).collect();
        Ok(format!("{CURSOR_HOME}{lines}{ERASE_BELOW}"))
    }

    fn text(&self, rows: usize) -> String {
        let member = |m: &Rates| {
            let counts = [m.requests_per_second, m.writes_per_second, m.connections].map(cell);
            let times = [m.read_p99_ms, m.write_p99_ms, m.commit_p99_ms, m.flush_p99_ms];
            let name = cell(m.id.map(|id| id.to_string()).or(m.address.clone()));
            [name, m.role.clone()].into_iter().chain(counts).chain(times.map(millis_cell)).collect()
        };
        let whole = |rate: f64| format!("{rate:.0}");
        let path = |p: &PathRates| {
            vec![whole(p.reads_per_second), whole(p.writes_per_second), p.path.clone()]
        };
        let client = |c: &ClientRate| {
            vec![whole(c.requests_per_second), cell(c.server), c.session.clone(), c.address.clone()]
        };
        let sections: [(_, Vec<_>); 3] = [
            (
                "SERVER,ROLE,REQ/S,WRITES/S,CONNS,READ p99,WRITE,COMMIT,FLUSH",
                self.members.iter().map(member).collect(),
            ),
            ("READS/S,WRITES/S,PATH", self.paths.iter().take(rows).map(path).collect()),
            ("REQ/S,SERVER,SESSION,CLIENT", self.clients.iter().take(rows).map(client).collect()),
        ];
        let filled = sections.into_iter().filter(|(_, rows)| !rows.is_empty());
        let tables = filled.map(|(names, rows)| table([heading(names)].into_iter().chain(rows)));
        let notes = self.notes.iter().map(|note| format!("{note}\n"));
        tables.chain(notes).collect::<Vec<_>>().join("\n")
    }
}

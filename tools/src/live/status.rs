//! `zabractl status`.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use zabra::admin::{Figures, Mode};
use zabra::proto::Zxid;

use super::survey::{Member, Patience, leader, survey};
use super::table::{cell, heading, millis, millis_cell, table};
use crate::Verdict;
use crate::connection::Connection;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How far a member may be behind the leader while all counts as well
    #[arg(long, value_name = "TRANSACTIONS", default_value_t = 100_000)]
    max_lag: u64,
    #[command(flatten)]
    patience: Patience,
}

#[derive(Serialize)]
struct Report {
    healthy: bool,
    problems: Vec<String>,
    members: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    id: Option<u32>,
    address: Option<String>,
    role: String,
    zxid: Option<String>,
    lag: Option<u64>,
    flush_p50_ms: Option<f64>,
    flush_p99_ms: Option<f64>,
    digest_agrees: Option<bool>,
    digest_zxid: Option<String>,
    nodes: Option<u64>,
    connections: Option<u64>,
    version: Option<String>,
    error: Option<String>,
}

pub fn run(arguments: &Arguments, connection: &Connection) -> Result<Verdict> {
    let members = survey(connection, arguments.patience.timeout)?;
    let rows: Vec<_> = members.iter().map(|member| row(member, &members)).collect();
    let mut problems: Vec<_> = (members.iter().zip(&rows))
        .filter_map(|(member, row)| problem(member, row, arguments.max_lag))
        .collect();
    if members.iter().filter(|member| member.leads()).count() > 1 {
        problems.push("several servers lead; check that --server names one ensemble".into());
    }
    let report = Report { healthy: problems.is_empty(), problems, members: rows };
    let text = if arguments.json { serde_json::to_string(&report)? + "\n" } else { text(&report) };
    let printed = io::stdout().write_all(text.as_bytes());
    // A closed pipe would make the exit status 0.
    Ok(if report.healthy { printed.map(|()| Verdict::Sound)? } else { Verdict::Damaged })
}

fn zxid(member: &Member) -> Option<Zxid> {
    member.number(|figures| figures.zxid, |summary| summary.zxid).map(Zxid)
}

fn row(member: &Member, all: &[Member]) -> Row {
    let flush = |fraction| millis(member.figures()?.flush_latency.quantile(fraction));
    // The leader's own account is of one instant, which two answers are not.
    let lag = member.hearsay.as_ref().and_then(|hearsay| hearsay.lag);
    let lag = lag.or_else(|| Some(Figures::lag(zxid(member)?, zxid(leader(all).ok()?)?)));
    let digest = member.figures().and_then(|own| compare_digests(own, all));
    Row {
        id: member.id,
        address: member.address.clone(),
        role: member.role(),
        zxid: zxid(member).map(|zxid| zxid.to_string()),
        lag,
        flush_p50_ms: flush(0.5),
        flush_p99_ms: flush(0.99),
        digest_agrees: digest.map(|(_, agrees)| agrees),
        digest_zxid: digest.map(|(zxid, _)| zxid.to_string()),
        nodes: member.number(|figures| figures.nodes, |summary| summary.nodes),
        connections: member.number(|figures| figures.connections, |summary| summary.connections),
        version: member.figures().map(|figures| figures.version.clone()),
        error: member.silence().map(String::from),
    }
}

/// Compares with each other member at the latest zxid that both know. Returns the verdict of most.
fn compare_digests(own: &Figures, all: &[Member]) -> Option<(Zxid, bool)> {
    let others = all.iter().filter_map(Member::figures).filter(|o| o.instance != own.instance);
    let compare = |other: &Figures| {
        let mut latest_first = own.fingerprints.iter().rev();
        latest_first
            .find_map(|(&zxid, own)| Some((Zxid(zxid), other.fingerprints.get(&zxid)? == own)))
    };
    let (same, different): (Vec<_>, Vec<_>) = others.filter_map(compare).partition(|(_, is)| *is);
    if same.len() >= different.len() { same } else { different }.into_iter().max()
}

fn problem(member: &Member, row: &Row, max_lag: u64) -> Option<String> {
    let what = match (member.mode(), member.silence(), row.lag) {
        _ if row.digest_agrees == Some(false) => {
            format!("differs from the others at {}", cell(row.digest_zxid.as_ref()))
        }
        (None, Some(_), _) if member.address.is_none() => "is down: no member hears it".into(),
        (None, Some(cause), _) => format!("is down: {cause}"),
        (Some(Mode::Looking | Mode::ReadOnly), ..) => {
            "serves no clients: it has no quorum, or is catching up".into()
        }
        (_, Some(cause), _) if member.is_named => format!("cannot be reached from here: {cause}"),
        (.., Some(lag)) if lag > max_lag => format!("is {lag} transactions behind"),
        _ => return None,
    };
    Some(format!("{} {what}", member.name()))
}

fn text(report: &Report) -> String {
    let cells = |row: &Row| {
        vec![
            cell(row.id),
            cell(row.address.as_ref()),
            row.role.clone(),
            cell(row.zxid.as_ref()),
            cell(row.lag),
            millis_cell(row.flush_p50_ms),
            millis_cell(row.flush_p99_ms),
            cell(row.digest_agrees.map(|agrees| if agrees { "agrees" } else { "DIFFERS" })),
            cell(row.nodes),
            cell(row.connections),
        ]
    };
    let heading = heading("ID,ADDRESS,ROLE,ZXID,LAG,FLUSH p50,p99,DIGEST,NODES,CONNS");
    let table = table([heading].into_iter().chain(report.members.iter().map(cells)));
    let second_hand = |row: &Row| {
        let (id, cause) = (row.id?, row.error.as_ref()?);
        Some(format!("Server {id} is shown as the others see it: {cause}.\n"))
    };
    let verdict = match report.healthy {
        true => report.members.iter().filter_map(second_hand).collect::<String>() + "All is well.",
        false => report.problems.join("\n"),
    };
    format!("{table}\n{verdict}\n")
}

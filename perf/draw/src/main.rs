//! `zabra-draw`: turns what the scripts in `perf/` measured, on standard input, into SVG.

mod chart;

use std::env;
use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use inferno::flamegraph;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match &arguments[..] {
        [kind] if kind == "chart" => {
            let chart: chart::Chart = serde_json::from_reader(io::stdin()).context("no chart")?;
            io::stdout().write_all(chart.draw()?.as_bytes())?;
        }
        [kind, title] if kind == "flames" => {
            let mut options = flamegraph::Options::default();
            options.title.clone_from(title);
            flamegraph::from_reader(&mut options, io::stdin(), io::stdout())?;
        }
        _ => bail!("usage: zabra-draw chart < JSON, or zabra-draw flames TITLE < FOLDED_STACKS"),
    }
    Ok(())
}

//! Runs a range of seeds, and says how to replay one that fails.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::thread;

use crate::faults::run_seed;
use crate::world::{Coverage, Seen, log};

const USUAL_SEEDS: Range<u64> = 0..4000;
/// `N` replays one seed with its log; `N..M` runs those from N up to, and without, M.
const SEEDS_VARIABLE: &str = "ZABRA_SEEDS";
/// How much a replay prints: `info`, or `trace` for every call, commit and reply too.
const LEVEL_VARIABLE: &str = "ZABRA_SEED_LOG";
/// No more seeds are begun after this many have failed.
const MAX_FAILURES: usize = 5;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var(SEEDS_VARIABLE).ok()?;
    let number = |digits: &str| -> u64 {
        digits.parse().unwrap_or_else(|_| panic!("{SEEDS_VARIABLE} is {text:?}; give N or N..M"))
    };
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text).saturating_add(1),
    };
    assert!(!seeds.is_empty(), "{SEEDS_VARIABLE} is {text:?}, which holds no seed");
    Some(seeds)
}

struct Tally {
    untried: Range<u64>,
    coverage: Coverage,
    failures: Vec<u64>,
}

/// The first line of a panic's message, without what `assert_eq` puts before it.
fn headline(text: &str) -> &str {
    let line = text.lines().next().unwrap_or_default();
    line.strip_prefix("assertion `left == right` failed: ").unwrap_or(line)
}

fn run_share(tally: &Mutex<Tally>) {
    let lock = || tally.lock().expect("no seed runs under the lock");
    let next = || Some(lock()).filter(|it| it.failures.len() < MAX_FAILURES)?.untried.next();
    while let Some(seed) = next() {
        match catch_unwind(|| run_seed(seed)) {
            Ok(coverage) => lock().coverage.add(&coverage),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
                println!("seed {seed} failed: {}", headline(text));
                println!("  {SEEDS_VARIABLE}={seed} cargo test --test simulation random_faults");
                lock().failures.push(seed);
            }
        }
    }
}

#[test]
fn random_faults_break_no_guarantee() {
    let seeds = chosen_seeds().unwrap_or(USUAL_SEEDS);
    if seeds.end - seeds.start == 1 {
        let level = std::env::var(LEVEL_VARIABLE).unwrap_or("info".into());
        let _log = log::show(level.parse().expect("the level is info, debug or trace"));
        return println!("{:#?}", run_seed(seeds.start));
    }
    let tally = Tally { untried: seeds.clone(), coverage: Coverage::default(), failures: vec![] };
    let tally = Mutex::new(tally);
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| run_share(&tally));
        }
    });
    let Tally { coverage, failures, .. } = tally.into_inner().expect("the threads have ended");
    assert!(failures.is_empty(), "seeds {failures:?} failed; each is above, with its replay");
    println!("seeds {seeds:?} passed: {coverage:#?}");
    if seeds.end - seeds.start >= USUAL_SEEDS.end {
        let missing: Vec<_> = Seen::ALL.iter().filter(|&&seen| coverage.of(seen) == 0).collect();
        assert!(missing.is_empty(), "no seed reached {missing:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..8 {
        assert_eq!(run_seed(seed), run_seed(seed), "seed {seed}");
    }
}

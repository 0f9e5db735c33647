//! Which course a start takes, also after the power failed at any point of an import.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use zabra::replica::storage::{
    Course, Disks, Opened, RecoveryOptions, Takeover, TakeoverError, recover,
};
use zabra::zab::{Promise, Standing};
use zabra_wal::MemDisk;

use super::fixture::*;

struct Machine {
    home: MemDisk,
    ours: Disks<MemDisk>,
}

impl Machine {
    fn new() -> Self {
        let [home, state, log] = ["data", "data/state", "data/wal"].map(MemDisk::new);
        Self { home, ours: Disks { state, log } }
    }

    fn disks(&self) -> [&MemDisk; 3] {
        [&self.home, &self.ours.state, &self.ours.log]
    }

    fn start(&self, files: &Files) -> Result<Opened<MemDisk>, TakeoverError> {
        self.start_as(files, false)
    }

    fn start_as(&self, files: &Files, is_new: bool) -> Result<Opened<MemDisk>, TakeoverError> {
        let options = RecoveryOptions {
            hasher: options().hasher,
            log: zabra_wal::Options { min_segment_bytes: 4096, ..zabra_wal::Options::new(1) },
            retained_snapshots: 3,
            fetch_bytes: 1024,
            can_repair: false,
            dynamic: None,
            is_new,
        };
        let takeover =
            Takeover { home: self.home.clone(), ours: &self.ours, theirs: files.directory() };
        Ok(match takeover.course()? {
            Course::Recover => {
                takeover.abandon_unfinished()?;
                recover(&self.ours, &options)?
            }
            course => takeover.install(files.load(), course, &options)?,
        })
    }

    fn wipe(&self) {
        self.ours.state.wipe();
        self.ours.log.wipe();
    }

    #[track_caller]
    fn assert_refuses(&self, files: &Files, phrases: &[&str]) {
        let error = self.start(files).err().expect("it is refused").to_string();
        assert!(phrases.iter().all(|phrase| error.contains(phrase)), "{error}: no {phrases:?}");
    }
}

#[test]
fn an_import_cut_short_anywhere_starts_again_with_the_same_standing() {
    let (files, mut dice) = (Files::of("ensemble"), ChaCha8Rng::seed_from_u64(2));
    let (digest, mut interruptions) = (files.load().state.digest(), 0);
    for (standing, halting) in
        [Standing::Sound, Standing::Blank].into_iter().flat_map(|s| [(s, 0), (s, 1), (s, 2)])
    {
        for operations in 0.. {
            let machine = Machine::new();
            if standing == Standing::Blank {
                machine.start(&files).unwrap();
                machine.wipe();
            }
            machine.disks()[halting].halt_after(operations);
            if machine.start(&files).is_ok() {
                break;
            }
            interruptions += 1;
            machine.disks().iter().for_each(|disk| disk.crash(&mut || dice.random()));
            for _ in 0..2 {
                let Opened { state, recovered, .. } = machine.start(&files).unwrap();
                assert_eq!(recovered.promise, Promise { epoch: 3, standing });
                assert!(state.is_imported() && state.digest() == digest);
            }
        }
    }
    assert!(interruptions > 50);
}

#[test]
fn an_unfinished_import_is_dropped_with_zookeepers_files() {
    let machine = Machine::new();
    machine.home.halt_after(0);
    assert!(machine.start(&Files::of("gz")).is_err());
    machine.home.kill();
    let Opened { state, recovered, .. } = machine.start(&Files::default()).unwrap();
    assert_eq!((state.tree().node_count(), recovered.promise.standing), (4, Standing::Blank));
}

#[test]
fn files_that_have_moved_on_stop_the_start_and_purged_ones_do_not() {
    let (machine, whole) = (Machine::new(), Files::of("standalone"));
    let earlier = whole.clone().with("log.ec", |log| drop_last_records(log, 1));
    let next = machine.start(&earlier).unwrap().state.zxid().next().0;
    machine.assert_refuses(&whole, &["moved on", "log.ec", "data/state"]);
    let (log, snapshot) = (format!("log.{next:x}"), format!("snapshot.{next:x}"));
    let logged = earlier.clone().with(&log, |log| append(log, next, 9, -11, b""));
    machine.assert_refuses(&logged, &["moved on", &log]);
    machine.assert_refuses(&earlier.clone().with(&snapshot, Vec::clear), &["moved on", &snapshot]);

    let rewritten = earlier.clone().with(&format!("snapshot.{:x}", next - 1), Vec::clear);
    for files in [rewritten, earlier.without(&["snapshot.0", "log.1", "log.ec"]), Files::default()]
    {
        assert_eq!(machine.start(&files).unwrap().state.zxid().next().0, next);
    }
}

#[test]
fn files_that_were_never_imported_stop_a_server_that_has_its_own() {
    let machine = Machine::new();
    machine.start(&Files::default()).unwrap();
    machine.assert_refuses(&Files::of("gz"), &["version-2", "no record"]);
}

#[test]
fn the_marker_gives_a_repeated_import_its_vote_for_good() {
    let (machine, files) = (Machine::new(), Files::of("ensemble"));
    let files = files.with("currentEpoch", |text| *text = b"4".into());
    let logged = machine.start(&files).unwrap().state.imported_log_end().unwrap();
    assert_eq!(logged.0, facts("ensemble")["last_zxid"]);
    machine.wipe();
    let (blank, sound) = (Standing::Blank, Standing::Sound);
    for (is_new, standing) in [(false, blank), (false, blank), (true, sound), (false, sound)] {
        let Opened { state, recovered, .. } = machine.start_as(&files, is_new).unwrap();
        assert_eq!(recovered.promise, Promise { epoch: 4, standing });
        assert_eq!(state.imported_log_end(), Some(logged));
    }
}

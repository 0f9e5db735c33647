//! Seeded histories against a model, interrupted at every disk operation and at every flush.
//!
//! `ZABRA_WAL_SEEDS=N` tries more histories.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use zabra_wal::{Error, Log, MemDisk, Options, Reader};

const OPTIONS: Options =
    Options { salt: 1, min_segment_bytes: 1024, max_segment_bytes: 4096, max_spare_bytes: 8192 };
const STEPS: usize = 40;

/// What a log may hold after a crash.
#[derive(Clone, Debug, Default)]
struct Model {
    follows: u64,
    records: Vec<(u64, Vec<u8>)>,
    /// How many records must survive.
    durable: usize,
    /// Records up to this key may be gone.
    released: u64,
}

impl Model {
    fn key_after(&self, count: usize) -> u64 {
        count.checked_sub(1).map_or(self.follows, |index| self.records[index].0)
    }

    fn last_key(&self) -> u64 {
        self.key_after(self.records.len())
    }

    fn count_through(&self, key: u64) -> usize {
        self.records.partition_point(|record| record.0 <= key)
    }

    fn allows(&self, found: &Model) -> bool {
        let skipped = self.count_through(found.follows);
        self.key_after(skipped) == found.follows
            && found.follows <= self.released.max(self.follows)
            && self.records[skipped..].starts_with(&found.records)
            && skipped + found.records.len() >= self.durable
    }
}

struct World {
    disk: MemDisk,
    random: ChaCha8Rng,
    model: Model,
    /// The outcome of an atomic step that has not returned successfully.
    pending: Option<Model>,
    context: String,
}

impl World {
    fn new(seed: u64, fault: &str) -> (Self, Log<MemDisk>) {
        let disk = MemDisk::new("data");
        let log = Log::create(disk.clone(), OPTIONS, 0).unwrap();
        let (random, context) = (ChaCha8Rng::seed_from_u64(seed), format!("seed {seed}, {fault}"));
        (Self { disk, random, model: Model::default(), pending: None, context }, log)
    }

    /// Takes steps until the disk fails.
    fn work(&mut self, mut log: Log<MemDisk>, steps: usize) {
        for _ in 0..steps {
            match self.step(&mut log) {
                Ok(()) => assert_eq!(log.last_key(), self.model.last_key(), "{}", self.context),
                Err(Error::Disk(_)) => return,
                Err(error) => panic!("{}: {error}", self.context),
            }
        }
    }

    fn step(&mut self, log: &mut Log<MemDisk>) -> Result<(), Error> {
        let (model, random) = (&mut self.model, &mut self.random);
        let first = model.count_through(log.follows());
        let boundary = random.random_range(first..=model.records.len());
        match random.random_range(0..40) {
            0..20 => {
                // Few lengths and contents, so that new records often coincide with abandoned ones.
                let length = [0, 30, 472, 472, 472, 984, 984, 5000][random.random_range(0..8)];
                let key = model.last_key() + random.random_range(1..=2);
                let payload = vec![random.random_range(0..2); length];
                model.records.push((key, payload.clone()));
                return log.append(key, &payload);
            }
            20..24 => log.sync()?,
            24..26 => log.seal()?,
            26..29 => return log.housekeeper().run(),
            29..31 => return log.housekeeper().fill_step().map(drop),
            31..35 => {
                model.released = model.released.max(model.key_after(boundary));
                log.release_through(model.key_after(boundary));
                return Ok(());
            }
            35..38 => {
                let records = model.records[..boundary].to_vec();
                self.pending = Some(Model { records, durable: boundary, ..model.clone() });
                log.truncate_after(model.key_after(boundary))?;
            }
            choice => {
                let follows = random.random_range(0..model.last_key() + 5);
                self.pending = Some(Model { follows, ..Model::default() });
                match choice {
                    38 => log.restart_after(follows)?,
                    _ => *log = Log::create(self.disk.clone(), OPTIONS, follows)?,
                }
            }
        }
        if let Some(outcome) = self.pending.take() {
            *model = outcome;
        }
        model.durable = model.records.len();
        Ok(())
    }

    fn stop(&mut self) {
        match [None, Some(0.0), Some(0.5), Some(0.9)][self.random.random_range(0..4)] {
            None => self.disk.kill(),
            Some(chance) => self.disk.crash(&mut || self.random.random_bool(chance)),
        }
    }

    fn arm_a_fault(&mut self, within: u64) {
        match self.random.random_bool(0.5) {
            true => self.disk.halt_after(self.random.random_range(0..within)),
            false => self.disk.fail_flush_after(self.random.random_range(0..within / 2)),
        }
    }

    fn read_everything(&self) -> Result<Model, Error> {
        let mut reader = Reader::open(self.disk.clone())?;
        let mut found = Model { follows: reader.follows(), ..Model::default() };
        while let Some(entry) = reader.next()? {
            found.records.push((entry.record.key, entry.record.payload.to_vec()));
        }
        Ok(Model { durable: found.records.len(), ..found })
    }

    /// Stops and recovers, often failing in recovery too, and checks what is there.
    fn recover(&mut self) -> Log<MemDisk> {
        loop {
            self.stop();
            let context = self.context.clone();
            let found = self.read_everything().unwrap_or_else(|error| panic!("{context}: {error}"));
            let allowed = self.pending.iter().chain([&self.model]).any(|it| it.allows(&found));
            assert!(allowed, "{context}: the log holds a history that never was");

            self.arm_a_fault(24);
            let after = self.random.random_range(0..=found.last_key() + 1);
            let mut visited = Vec::new();
            let opened = Log::open(self.disk.clone(), OPTIONS, after, |record| {
                visited.push((record.key, record.payload.to_vec()));
                Ok(())
            });
            let (log, recovery) = match opened {
                Ok(opened) => opened.expect("a log"),
                Err(Error::Disk(_)) => continue,
                Err(error) => panic!("{context}: {error}"),
            };
            assert!(visited == found.records[found.count_through(after)..], "{context}");
            let keys = (recovery.follows, recovery.last_key);
            assert_eq!(keys, (found.follows, found.last_key()), "{context}");
            (self.model, self.pending) = (found, None);
            self.disk.halt_after(1 << 40);
            self.disk.fail_flush_after(1 << 40);
            return log;
        }
    }

    /// Goes on after the first fault, since what a recovery left behind shows only in the next.
    fn run(mut self, log: Log<MemDisk>) {
        self.work(log, STEPS);
        for _ in 0..3 {
            let log = self.recover();
            self.arm_a_fault(40);
            let steps = self.random.random_range(0..10);
            self.work(log, steps);
        }
        self.recover();
    }
}

#[test]
fn every_history_survives_a_fault_at_every_point() {
    let seeds = std::env::var("ZABRA_WAL_SEEDS").map_or(12, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (mut world, log) = World::new(seed, "no fault");
        let before = (world.disk.operations(), world.disk.flushes());
        world.work(log, STEPS);
        for operation in 0..=world.disk.operations() - before.0 {
            let (world, log) = World::new(seed, &format!("halt at operation {operation}"));
            world.disk.halt_after(operation);
            world.run(log);
        }
        for flush in 0..world.disk.flushes() - before.1 {
            let (world, log) = World::new(seed, &format!("failure of flush {flush}"));
            world.disk.fail_flush_after(flush);
            world.run(log);
        }
    }
}

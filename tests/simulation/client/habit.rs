//! A client's random workload, on so few paths that clients keep meeting.

use std::time::Duration;

use zabra::proto::CreateMode;

use super::call::{Call, Data, Edit, Path, View};
use crate::world::agenda::{Time, ms};
use crate::world::dice::Dice;

/// Whoever creates this ephemeral holds the lock. Nobody else deletes it.
pub const LOCK: &str = "/lock";
const PATHS: [&str; 8] = ["/a", "/a", "/b", "/c", "/a/x", "/a/y", "/b/x", "/a/x/z"];

pub struct Habit {
    pub next_at: Time,
    longest_pause: Duration,
    longest_burst: usize,
    /// Whether it ever ends a session: by closing it, or by falling silent.
    pub is_fickle: bool,
}

impl Habit {
    pub fn random(dice: &mut Dice) -> Self {
        let (longest_pause, longest_burst) =
            dice.pick(&[(400, 2), (800, 6), (1500, 16), (6000, 3)]);
        let is_fickle = dice.one_in(2);
        Self { next_at: Time::ZERO, longest_pause: ms(longest_pause), longest_burst, is_fickle }
    }

    pub fn busy() -> Self {
        Self { next_at: Time::ZERO, longest_pause: ms(8), longest_burst: 4, is_fickle: false }
    }

    /// Calls to be sent together, without waiting for replies.
    pub fn burst(&mut self, now: Time, holds_lock: bool, dice: &mut Dice) -> Vec<Call> {
        self.next_at = now + dice.span(ms(1), self.longest_pause);
        let mut calls: Vec<_> = (0..=dice.below(self.longest_burst)).map(|_| call(dice)).collect();
        if !holds_lock && dice.one_in(4) {
            calls.push(Call::ephemeral(LOCK));
        } else if holds_lock && dice.one_in(16) {
            calls.push(Call::delete(LOCK));
        } else if self.is_fickle && dice.one_in(40) {
            calls.push(Call::Close);
        }
        calls
    }
}

fn path(dice: &mut Dice) -> Path {
    dice.pick(&PATHS).into()
}

fn call(dice: &mut Dice) -> Call {
    match dice.below(40) {
        0..16 => Call::Edit(edit(dice)),
        16..19 => {
            let check = Edit::Check { path: path(dice), version: -1 };
            let edits = (0..=dice.below(3)).map(|_| edit(dice)).collect::<Vec<_>>();
            Call::Multi(edits.into_iter().chain(dice.one_in(3).then_some(check)).collect())
        }
        19 => Call::SetAcl { path: path(dice), variant: dice.below(4) as u8 },
        20..25 => Call::Sync,
        25 if dice.one_in(4) => Call::AddWatch { path: path(dice), is_recursive: dice.one_in(2) },
        _ => {
            let view = dice.pick(&[View::Data, View::Exists, View::Children]);
            Call::Read { view, path: path(dice), watch: dice.one_in(2) }
        }
    }
}

fn edit(dice: &mut Dice) -> Edit {
    use CreateMode::{Container, Ephemeral, EphemeralSequential, Persistent, PersistentSequential};
    let path = path(dice);
    let data = Data(dice.bytes::<4>().repeat(dice.pick(&[0, 1, 1, 1, 5, 5, 40, 150])).into());
    let version = dice.pick(&[-1, -1, -1, -1, 0, 1]);
    match dice.below(20) {
        0..7 => {
            let mode = dice.pick(&[Persistent, Persistent, Persistent, Ephemeral, Container]);
            Edit::Create { path, data, mode }
        }
        7 => {
            let mode = dice.pick(&[PersistentSequential, EphemeralSequential]);
            Edit::Create { path, data: Data::default(), mode }
        }
        8..16 => Edit::Set { path, data, version },
        _ => Edit::Delete { path, version },
    }
}

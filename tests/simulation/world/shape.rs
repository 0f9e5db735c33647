//! What a run is made of: the ensemble, its limits, and the speed of its parts.

use std::collections::BTreeMap;
use std::time::Duration;

use zabra::config::{Config, Member, Membership, Reconfig, Role, ServerId};
use zabra::replica::SnapshotPolicy;
use zabra::{frontend, replica, zab};

use super::agenda::{MAX_LOOPS, micros, ms};
use super::dice::{Dice, Pace};

pub const QUORUM_TIMEOUT: Duration = ms(1000);
pub const SHORTEST_SESSION: Duration = ms(2000);

#[derive(Debug, Clone)]
pub struct Shape {
    /// The founders.
    pub membership: Membership,
    /// Servers beyond the founders.
    pub joiners: usize,
    pub is_dynamic: bool,
    /// What the servers' files say, where that is not `membership`.
    pub files: BTreeMap<usize, Membership>,
    /// Whether servers can record a new membership in their files.
    pub writes_files: bool,
    pub leader_serves: bool,
    pub loops: usize,
    pub zab_limits: zab::Limits,
    pub frontend_limits: frontend::Limits,
    pub snapshots: SnapshotPolicy,
    pub retained_snapshots: usize,
    pub segment_bytes: u64,
    pub fetch_bytes: usize,
    pub share_bytes: usize,
    /// How far each server's clock may run fast or slow.
    pub drift_per_mille: u64,
    pub wire: Pace,
    pub disk: Pace,
    /// From a ring to the turn that it causes.
    pub waking: Pace,
    pub fragments: bool,
    pub socket_buffer_bytes: usize,
    /// No client may lose its connection to a server that stays up.
    pub keeps_connections: bool,
}

/// Servers are numbered from 0, and their ids are their numbers.
pub fn id_of(server: usize) -> ServerId {
    ServerId(server as u32)
}

/// The network goes by ids, but the text of a membership needs addresses.
pub fn member(server: usize, role: Role) -> Member {
    Member::parse(&format!("server{server}:2888:3888:{role};2181")).expect("it is well formed")
}

/// For three or more voters.
pub fn draw_groups(membership: &mut Membership, dice: &mut Dice) {
    let groups = dice.pick(&[1, 3]);
    for (index, voter) in (0..).zip(membership.voters().collect::<Vec<_>>()) {
        let weight = dice.within(u64::from(index < groups)..=2) as u32;
        membership.groups.entry(index % groups).or_default().insert(voter, weight);
    }
}

impl Shape {
    /// Production limits, on fast and even hardware.
    pub fn plain(voters: usize) -> Self {
        Self {
            membership: Membership::unaddressed((0..voters).map(id_of)),
            joiners: 0,
            is_dynamic: false,
            files: BTreeMap::new(),
            writes_files: true,
            leader_serves: true,
            loops: 1,
            zab_limits: zab::Limits::default(),
            frontend_limits: frontend::Limits::default(),
            snapshots: replica::Settings::from(&Config::default()).snapshots,
            retained_snapshots: 3,
            segment_bytes: 4096,
            fetch_bytes: 4096,
            share_bytes: 128 << 10,
            drift_per_mille: 0,
            wire: Pace::steady(micros(100)),
            disk: Pace::steady(micros(300)),
            waking: Pace::steady(micros(10)),
            fragments: false,
            socket_buffer_bytes: 1 << 20,
            keeps_connections: false,
        }
    }

    pub fn with_observer(mut self) -> Self {
        let id = id_of(self.servers());
        let mut member = self.membership.members[&id_of(0)].clone();
        member.role = Role::Observer;
        self.membership.members.insert(id, member);
        self
    }

    /// Each joiner's file names the founders and itself.
    pub fn with_reconfig(mut self, joiners: usize) -> Self {
        for (id, founder) in &mut self.membership.members {
            *founder = member(id.0 as usize, founder.role);
        }
        let may_vote = self.membership.groups.is_empty() && self.membership.voters().count() > 1;
        for joiner in (self.servers()..).take(joiners) {
            let role = if may_vote && joiner % 2 == 1 { Role::Participant } else { Role::Observer };
            let mut file = self.membership.clone();
            file.members.insert(id_of(joiner), member(joiner, role));
            self.files.insert(joiner, file);
        }
        Self { joiners, is_dynamic: true, ..self }
    }

    fn perhaps_dynamic(self, dice: &mut Dice) -> Self {
        if !dice.one_in(3) {
            return self;
        }
        Self { writes_files: dice.one_in(2), ..self.with_reconfig(dice.below(3)) }
    }

    /// For a run whose only fault is the loss of its leader, or a change of membership.
    pub fn calm(dice: &mut Dice) -> Self {
        let mut shape = Self::plain(dice.pick(&[3, 3, 5]));
        shape.loops = 1 + dice.below(MAX_LOOPS);
        shape.fragments = dice.one_in(2);
        shape.zab_limits.last_counter = dice.pick(&[u32::MAX, 100]);
        shape.keeps_connections = true;
        let shape = if dice.one_in(4) { shape.with_observer() } else { shape };
        shape.perhaps_dynamic(dice)
    }

    pub fn random(dice: &mut Dice) -> Self {
        let voters = dice.pick(&[1, 2, 3, 3, 3, 3, 5, 5]);
        let mut shape = Self::plain(voters);
        if voters >= 3 && dice.one_in(5) {
            draw_groups(&mut shape.membership, dice);
        }
        if dice.one_in(5) {
            shape = shape.with_observer();
        }
        shape = shape.perhaps_dynamic(dice);
        let recent_bytes = dice.pick(&[0, 500, 4000, 2 << 20]);
        let mut pace = |usual: &[u64], worst: &[u64]| {
            let usual = micros(dice.pick(usual));
            Pace { usual, worst: usual.max(ms(dice.pick(worst))) }
        };
        Self {
            wire: pace(&[50, 300, 2000, 10_000], &[0, 0, 20, 300]),
            disk: pace(&[50, 500, 5000, 20_000], &[0, 0, 50, 800]),
            waking: pace(&[5, 50, 500], &[0, 0, 10]),
            loops: 1 + dice.below(MAX_LOOPS),
            zab_limits: zab::Limits {
                recent_bytes,
                lagging_bytes: recent_bytes * dice.pick(&[1, 4]),
                backlog_bytes: dice.pick(&[300, 5000, 64 << 20]),
                window_bytes: dice.pick(&[100, 2000, 32 << 20]),
                last_counter: dice.pick(&[20, 150, u32::MAX, u32::MAX]),
            },
            frontend_limits: random_frontend_limits(dice),
            snapshots: SnapshotPolicy {
                min_log_bytes: dice.pick(&[2000, 64 << 20]),
                max_log_bytes: dice.pick(&[None, None, Some(5000)]),
                max_txns: dice.pick(&[None, Some(10), Some(60)]),
            },
            retained_snapshots: dice.pick(&[1, 2, 3]),
            segment_bytes: dice.pick(&[512, 1024, 8192]),
            fetch_bytes: dice.pick(&[200, 1000, 16 << 10]),
            share_bytes: dice.pick(&[1, 200, 128 << 10]),
            drift_per_mille: dice.pick(&[0, 10]),
            fragments: dice.one_in(2),
            socket_buffer_bytes: dice.pick(&[64, 2000, 1 << 20]),
            ..shape
        }
    }

    pub fn servers(&self) -> usize {
        self.membership.members.len() + self.joiners
    }

    pub fn file(&self, server: usize) -> &Membership {
        self.files.get(&server).unwrap_or(&self.membership)
    }

    pub fn settings(&self, server: usize) -> (replica::Settings, frontend::Settings) {
        let config = Config {
            id: id_of(server),
            standalone: self.servers() == 1 && !self.is_dynamic,
            membership: self.file(server).clone(),
            reconfig: Reconfig {
                is_enabled: self.is_dynamic,
                allows_one_voter: true,
                ..Reconfig::default()
            },
            // Only the super user may write to `/zookeeper/config`.
            skip_acl: self.is_dynamic,
            leader_serves: self.leader_serves,
            quorum_timeout: QUORUM_TIMEOUT,
            min_session_timeout: SHORTEST_SESSION,
            reap_interval: ms(700),
            ..Config::default()
        };
        let mut replica = replica::Settings::from(&config);
        replica.zab.limits = self.zab_limits;
        (replica.snapshots, replica.share_bytes) = (self.snapshots, self.share_bytes);
        (replica, frontend::Settings { limits: self.frontend_limits, ..(&config).into() })
    }
}

fn random_frontend_limits(dice: &mut Dice) -> frontend::Limits {
    let usual = frontend::Limits::default();
    if dice.one_in(2) {
        return usual;
    }
    let mut shrunk = |usual| dice.pick(&[100, 1000, usual]);
    frontend::Limits {
        small_bytes: shrunk(usual.small_bytes),
        input_bytes: shrunk(usual.input_bytes),
        output_bytes: shrunk(usual.output_bytes),
        in_flight_bytes: shrunk(usual.in_flight_bytes),
        total_input_bytes: shrunk(usual.total_input_bytes),
        total_output_bytes: shrunk(usual.total_output_bytes),
        total_in_flight_bytes: shrunk(usual.total_in_flight_bytes),
        ..usual
    }
}

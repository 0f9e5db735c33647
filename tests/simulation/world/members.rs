//! An operator's part in dynamic membership: starting joiners, and asking for changes.

use zabra::config::{Membership, Role};

use super::World;
use super::agenda::{Actor, Thread};
use super::shape::{draw_groups, id_of, member};
use crate::client::{Call, Reconfig};

impl World {
    /// Waits for the founders first, since a joiner must not be among them.
    pub fn start_joiners(&mut self) {
        let founders = self.env.shape.membership.members.len();
        for joiner in founders..self.servers.len() {
            self.run_until("the founders serve", |world| {
                world.servers[..founders].iter().all(|it| it.serves() && !it.is_lost)
            });
            self.env.ring(Actor::Server(joiner, Thread::Supervisor));
        }
    }

    /// The committed membership, with these servers in these roles, or removed.
    pub fn amended(&self, roles: &[(usize, Option<Role>)]) -> Membership {
        let mut next = self.env.oracle.membership.clone();
        next.groups.clear();
        for &(server, role) in roles {
            next.members.remove(&id_of(server));
            next.members.extend(role.map(|role| (id_of(server), member(server, role))));
        }
        next
    }

    pub fn reconfig_call(&mut self, to: Membership) -> Call {
        let from = self.env.oracle.membership.clone();
        let is_incremental =
            from.groups.is_empty() && to.groups.is_empty() && !self.env.dice.one_in(3);
        self.asked_memberships.push(to.clone());
        Call::Reconfig(Box::new(Reconfig { from, to, is_incremental }))
    }

    /// Has some client ask for a new role for `target`, and perhaps for others.
    pub fn reconfigure_at_random(&mut self, target: usize) {
        let (dice, voter) = (&mut self.env.dice, Some(Role::Participant));
        let mut servers = vec![target];
        servers.extend((0..dice.pick(&[0, 1, 2, 4])).map(|_| dice.below(self.servers.len())));
        let role = |server| (server, dice.pick(&[voter, voter, Some(Role::Observer), None]));
        let roles: Vec<_> = servers.into_iter().map(role).collect();
        let mut next = self.amended(&roles);
        if next.voters().count() >= 3 && self.env.dice.one_in(4) {
            draw_groups(&mut next, &mut self.env.dice);
        }
        if self.env.oracle.membership.version != 0 && self.is_intact(&next, None) {
            let (call, client) =
                (self.reconfig_call(next), self.env.dice.below(self.clients.len()));
            self.send(client, [call]);
        }
    }

    fn is_intact(&self, membership: &Membership, without: Option<usize>) -> bool {
        let has_data = |server: usize| Some(server) != without && !self.servers[server].is_lost;
        membership.is_quorum(|id| has_data(id.0 as usize))
    }

    /// Whether the servers that still have their data would be a quorum without this one, of every
    /// membership that some file or log may name.
    pub fn can_lose(&self, server: usize) -> bool {
        let mut all = self.asked_memberships.iter().chain([&self.env.shape.membership]);
        all.all(|membership| self.is_intact(membership, Some(server)))
    }
}

//! A request to change the membership.

use zabra::config::Membership;
use zabra::proto::Put;

#[derive(Debug, Clone)]
pub struct Reconfig {
    /// The request is conditional on this one's version.
    pub from: Membership,
    pub to: Membership,
    pub is_incremental: bool,
}

impl Reconfig {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let Self { from, to, .. } = self;
        let changed =
            to.members.iter().filter(|&(id, member)| from.members.get(id) != Some(member));
        let joining: Vec<_> = changed.map(|(id, member)| format!("server.{id}={member}")).collect();
        let gone = from.members.keys().filter(|id| !to.members.contains_key(id));
        let leaving: Vec<_> = gone.map(ToString::to_string).collect();
        let members = to.dynamic_text().replace('\n', ",");
        for list in [joining, leaving] {
            out.put_nullable(self.is_incremental.then_some(list.join(",").as_bytes()));
        }
        out.put_nullable((!self.is_incremental).then_some(members.as_bytes()));
        out.put_u64(from.version);
    }
}

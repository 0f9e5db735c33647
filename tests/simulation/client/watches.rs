//! A client's watches, and the check that it hears exactly the events that the history owes it.

use std::collections::BTreeSet;

use zabra::proto::{EventType, OpCode, Put, Zxid, put_request};

use super::call::Path;
use crate::oracle::{Change, Model};

pub const RESTORE_XID: i32 = -8;

#[derive(Default)]
pub struct Watches {
    pub data: BTreeSet<Path>,
    pub exist: BTreeSet<Path>,
    pub child: BTreeSet<Path>,
    pub persistent: BTreeSet<Path>,
    pub recursive: BTreeSet<Path>,
    /// How many of the history's changes are accounted for.
    passed: usize,
    /// While a new connection takes the watches over: the zxid that it was given, and the events
    /// that it has sent.
    restoring: Option<(Zxid, Vec<(EventType, Path)>)>,
}

impl Watches {
    fn lists(&self) -> [&BTreeSet<Path>; 5] {
        [&self.data, &self.exist, &self.child, &self.persistent, &self.recursive]
    }

    /// Appends a setWatches request, if there is anything to restore.
    pub fn restore(&mut self, seen: Zxid, out: &mut Vec<u8>) {
        self.restoring = None;
        if self.lists().iter().any(|list| !list.is_empty()) {
            self.restoring = Some((seen, Vec::new()));
            put_request(out, RESTORE_XID, OpCode::SetWatches2, |out| {
                out.put_u64(seen.0);
                for list in self.lists() {
                    out.put_list(list, |out, path| out.put_bytes(path.as_bytes()));
                }
            });
        }
    }

    /// Takes the reply to setWatches. Returns whether any watch fired for a change that was missed.
    pub fn on_restored(&mut self, zxid: Zxid, model: &Model) -> bool {
        let (seen, heard) = self.restoring.take().expect("session order: an unasked reply");
        let mut owed = Vec::new();
        let mut owe = |kind: Option<EventType>, path: &Path| {
            owed.extend(kind.map(|kind| (kind, path.clone())));
            kind.is_none()
        };
        let stat = |path: &Path| model.node(path, zxid).map(|node| node.stat);
        let missed = |changed: Option<Zxid>, kind| match changed {
            Some(changed) => (changed > seen).then_some(kind),
            None => Some(EventType::Deleted),
        };
        self.data.retain(|it| owe(missed(stat(it).map(|s| s.mzxid), EventType::DataChanged), it));
        self.exist.retain(|it| owe(stat(it).map(|_| EventType::Created), it));
        self.child
            .retain(|it| owe(missed(stat(it).map(|s| s.pzxid), EventType::ChildrenChanged), it));
        assert_eq!(heard, owed, "watch: wrong events on restoring from {seen} at {zxid}");
        self.passed = model.changes.partition_point(|change| change.zxid <= zxid);
        !owed.is_empty()
    }

    pub fn on_event(&mut self, heard: Change, model: &Model) {
        if let Some((_, events)) = &mut self.restoring {
            return events.push((heard.kind, heard.path));
        }
        let owed = self.next_owed(heard.zxid, model);
        assert_eq!(Some(&heard), owed, "watch: the event is not the next that is owed");
    }

    pub fn on_reply(&mut self, zxid: Zxid, model: &Model) {
        let owed = self.next_owed(zxid, model);
        assert_eq!(owed, None, "watch: a reply at {zxid} came before this event");
    }

    /// The next change up to `zxid` that a watch is set for. It uses up the one-shot watches.
    fn next_owed<'m>(&mut self, zxid: Zxid, model: &'m Model) -> Option<&'m Change> {
        while let Some(change) = model.changes.get(self.passed).filter(|it| it.zxid <= zxid) {
            self.passed += 1;
            let Change { kind, path, .. } = change;
            let mut fires = self.persistent.contains(path);
            if *kind != EventType::ChildrenChanged {
                let is_under = |top: &Path| {
                    path.strip_prefix(&**top).is_some_and(|it| it.is_empty() || it.starts_with('/'))
                };
                fires |= self.data.remove(path) | self.exist.remove(path);
                fires |= self.recursive.iter().any(is_under);
            }
            if matches!(kind, EventType::ChildrenChanged | EventType::Deleted) {
                fires |= self.child.remove(path);
            }
            if fires {
                return Some(change);
            }
        }
        None
    }
}

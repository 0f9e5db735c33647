//! ZooKeeper's tree as a plain map that keeps every version. It runs the clients' calls, not the
//! leader's transactions, and shares no logic with the server.

use std::collections::BTreeMap;
use std::ops::Bound;

use zabra::proto::{
    CreateMode, ErrorCode, EventType, MultiHeader, OpCode, Put, SessionId, Stat, Zxid,
};
use zabra::state::Stamp;

use crate::client::{Data, Edit, Path, View};

/// A reply's body, or its error.
pub type Outcome = Result<Vec<u8>, ErrorCode>;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Node {
    pub data: Data,
    pub stat: Stat,
    pub acl_variant: u8,
    pub is_container: bool,
    pub children_created: i32,
}

/// What a watch may fire for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    pub zxid: Zxid,
    pub kind: EventType,
    pub path: Path,
}

/// Something that comes, changes and goes.
pub struct Versions<T>(pub Vec<(Zxid, Option<T>)>);

impl<T> Versions<T> {
    pub fn at(&self, zxid: Zxid) -> Option<&T> {
        let count = self.0.partition_point(|(since, _)| *since <= zxid);
        self.0[..count].last()?.1.as_ref()
    }
}

pub struct Model {
    nodes: BTreeMap<Path, Versions<Node>>,
    pub changes: Vec<Change>,
    /// The paths that got a version in the multi under way.
    written: Vec<Path>,
}

fn parent_of(path: &str) -> Path {
    path[..path.rfind('/').expect("paths are absolute").max(1)].into()
}

impl Model {
    pub fn new() -> Self {
        // The root's one child is `/zookeeper`, which is left out of the model.
        let stat = Stat { cversion: -1, num_children: 1, ..Stat::default() };
        let root = Versions(vec![(Zxid::ZERO, Some(Node { stat, ..Node::default() }))]);
        Self { nodes: [("/".into(), root)].into(), changes: Vec::new(), written: Vec::new() }
    }

    pub fn node(&self, path: &str, zxid: Zxid) -> Option<&Node> {
        self.nodes.get(path)?.at(zxid)
    }

    pub fn nodes(&self, zxid: Zxid) -> impl Iterator<Item = (&Path, &Node)> {
        self.nodes.iter().filter_map(move |(path, versions)| Some((path, versions.at(zxid)?)))
    }

    pub fn read(&self, view: View, path: &str, zxid: Zxid) -> Outcome {
        let node = self.node(path, zxid).ok_or(ErrorCode::NoNode)?;
        let mut out = Vec::new();
        match view {
            View::Exists => {}
            View::Data => out.put_bytes(&node.data.0),
            View::Children => {
                let prefix = format!("{path}/");
                let after =
                    self.nodes.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
                let below = after.map_while(|(path, it)| Some((path.strip_prefix(&prefix)?, it)));
                let children =
                    below.filter(|(name, it)| !name.contains('/') && it.at(zxid).is_some());
                out.put_list(children, |out, (name, _)| out.put_bytes(name.as_bytes()));
            }
        }
        node.stat.encode(&mut out);
        Ok(out)
    }

    fn put(&mut self, path: &Path, zxid: Zxid, node: Option<Node>, kind: Option<EventType>) {
        self.nodes.entry(path.clone()).or_insert(Versions(Vec::new())).0.push((zxid, node));
        self.changes.extend(kind.map(|kind| Change { zxid, kind, path: path.clone() }));
        self.written.push(path.clone());
    }

    fn current(&self, path: &str, version: i32) -> Result<Node, ErrorCode> {
        let node = self.node(path, Zxid::NONE).ok_or(ErrorCode::NoNode)?;
        let is_expected = version == -1 || version == node.stat.version;
        is_expected.then(|| node.clone()).ok_or(ErrorCode::BadVersion)
    }

    fn change_children(&mut self, child: &str, zxid: Zxid, by: i32) {
        let path = parent_of(child);
        let mut parent = self.current(&path, -1).expect("a node has a parent");
        parent.stat.cversion += 1;
        parent.stat.num_children += by;
        parent.stat.pzxid = zxid;
        parent.children_created += by.max(0);
        self.put(&path, zxid, Some(parent), Some(EventType::ChildrenChanged));
    }

    pub fn delete(&mut self, path: &Path, version: i32, zxid: Zxid) -> Outcome {
        if self.current(path, version)?.stat.num_children > 0 {
            return Err(ErrorCode::NotEmpty);
        }
        self.put(path, zxid, None, Some(EventType::Deleted));
        self.change_children(path, zxid, -1);
        Ok(Vec::new())
    }

    pub fn edit(&mut self, edit: &Edit, session: SessionId, stamp: Stamp) -> Outcome {
        let Stamp { zxid, unix_ms } = stamp;
        let mut out = Vec::new();
        match edit {
            Edit::Create { path, data, mode } => {
                let parent = self.current(&parent_of(path), -1)?;
                let path = match mode.is_sequential() {
                    true => format!("{path}{:010}", parent.children_created).into(),
                    false => path.clone(),
                };
                if self.node(&path, zxid).is_some() {
                    return Err(ErrorCode::NodeExists);
                }
                if parent.stat.ephemeral_owner != SessionId::NONE {
                    return Err(ErrorCode::NoChildrenForEphemerals);
                }
                let stat = Stat {
                    czxid: zxid,
                    mzxid: zxid,
                    pzxid: zxid,
                    ctime: unix_ms,
                    mtime: unix_ms,
                    ephemeral_owner: if mode.is_ephemeral() { session } else { SessionId::NONE },
                    data_length: data.0.len() as i32,
                    ..Stat::default()
                };
                let is_container = *mode == CreateMode::Container;
                let node = Node { data: data.clone(), stat, is_container, ..Node::default() };
                self.put(&path, zxid, Some(node), Some(EventType::Created));
                self.change_children(&path, zxid, 1);
                out.put_bytes(path.as_bytes());
                stat.encode(&mut out);
            }
            Edit::Set { path, data, version } => {
                let mut node = self.current(path, *version)?;
                node.data = data.clone();
                node.stat.version += 1;
                node.stat.data_length = data.0.len() as i32;
                (node.stat.mzxid, node.stat.mtime) = (zxid, unix_ms);
                node.stat.encode(&mut out);
                self.put(path, zxid, Some(node), Some(EventType::DataChanged));
            }
            Edit::Delete { path, version } => return self.delete(path, *version, zxid),
            Edit::Check { path, version } => drop(self.current(path, *version)?),
        }
        Ok(out)
    }

    pub fn set_acl(&mut self, path: &Path, variant: u8, zxid: Zxid) -> Outcome {
        let mut node = self.current(path, -1)?;
        node.acl_variant = variant;
        node.stat.aversion += 1;
        let mut out = Vec::new();
        node.stat.encode(&mut out);
        self.put(path, zxid, Some(node), None);
        Ok(out)
    }

    /// Returns the reply's body, and whether the edits took effect.
    pub fn multi(&mut self, edits: &[Edit], session: SessionId, stamp: Stamp) -> (Vec<u8>, bool) {
        self.written.clear();
        let (changes, mut out) = (self.changes.len(), Vec::new());
        let failure = edits.iter().enumerate().find_map(|(index, edit)| {
            let opcode = match edit {
                Edit::Create { .. } => OpCode::Create2,
                Edit::Set { .. } => OpCode::SetData,
                Edit::Delete { .. } => OpCode::Delete,
                Edit::Check { .. } => OpCode::Check,
            };
            MultiHeader::step(opcode).encode(&mut out);
            let result = self.edit(edit, session, stamp).map(|body| out.extend(body));
            result.err().map(|error| (index, error))
        });
        if let Some((failed, error)) = failure {
            for path in self.written.drain(..) {
                self.nodes.get_mut(&path).expect("it was written").0.pop();
            }
            self.changes.truncate(changes);
            out.clear();
            for index in 0..edits.len() {
                let error = if index == failed { error } else { ErrorCode::RuntimeInconsistency };
                MultiHeader::put_failure(&mut out, (index >= failed).then_some(error));
            }
        }
        MultiHeader::END.encode(&mut out);
        (out, failure.is_none())
    }
}

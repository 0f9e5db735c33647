//! ZooKeeper's checks for each kind of change to a node, in ZooKeeper's order.

use std::io::Write as _;

use super::overlay::{Outline, Overlay};
use super::quota::{Complaints, Usage};
use super::{Change, Identities, Outlook, Rules, State};
use crate::proto::{Acl, Create, CreateMode, ErrorCode, OpCode, Perms, SessionId, Step, path};
use crate::tree::{Lifetime, PathKey, SharedAcl, Tree, len_of};

/// ZooKeeper keeps a TTL in 40 bits.
const MAX_TTL_MS: i64 = (1 << 40) - 1;

/// Room for the parts of a change that are not in its request.
#[derive(Default)]
pub(super) struct Scratch {
    path: Vec<u8>,
    acl: Vec<u8>,
}

/// Plans changes against the overlay, and records there those that pass.
pub(super) struct StepPlanner<'p> {
    pub state: &'p State,
    pub overlay: &'p mut Overlay,
    pub rules: &'p Rules,
    pub complaints: &'p mut Complaints,
    pub outlook: Option<&'p Outlook>,
    pub unix_ms: i64,
}

/// A node to be deleted, with its parent.
struct Removal<'a> {
    key: PathKey<'a>,
    parent_key: PathKey<'a>,
    parent: Outline,
}

impl StepPlanner<'_> {
    /// `session` would own the ephemerals. It is [`SessionId::NONE`] for a local session.
    #[inline]
    pub fn step<'a>(
        &mut self,
        session: SessionId,
        identities: Identities<'_>,
        step: Step<'a>,
        scratch: &'a mut Scratch,
    ) -> Result<Change<'a>, ErrorCode> {
        match step {
            Step::Create(create) => self.create(session, identities, create, scratch),
            Step::SetData { path, data, version } => {
                let (key, mut node) = self.existing(path)?;
                identities.require(Perms::WRITE, &node.acl)?;
                // The node is the membership that a restart goes by.
                if self.rules.reconfig.is_enabled && key.path == path::CONFIG {
                    return Err(ErrorCode::BadArguments);
                }
                self.require_quota(key.path, Some(node.data_len), data)?;
                let version = next_version(node.version, version)?;
                (node.version, node.mtime, node.data_len) = (version, self.unix_ms, len_of(data));
                self.overlay.put_node(self.state, key, Some(node));
                Ok(Change::SetData { path: key.path, data, version })
            }
            Step::Delete { path, version } => {
                let removal = self.removal(path)?;
                identities.require(Perms::DELETE, &removal.parent.acl)?;
                let node = self.node(removal.key)?;
                next_version(node.version, version)?;
                require_empty(&node)?;
                Ok(self.remove(removal))
            }
            Step::Check { path, version } => {
                let (key, node) = self.existing(path)?;
                identities.require(Perms::READ, &node.acl)?;
                next_version(node.version, version)?;
                Ok(Change::Check { path: key.path })
            }
        }
    }

    fn create<'a>(
        &mut self,
        session: SessionId,
        identities: Identities<'_>,
        create: Create<'a>,
        scratch: &'a mut Scratch,
    ) -> Result<Change<'a>, ErrorCode> {
        let mode = CreateMode::from_code(create.flags).ok_or(ErrorCode::BadArguments)?;
        let lifetime = self.lifetime(session, mode, &create)?;
        let mut path = create.path.ok_or(ErrorCode::MarshallingError)?;
        let parent_key = self.parent_key(path)?;
        let acl = identities.resolve(create.acl, self.rules.schemes, &mut scratch.acl)?;
        let mut parent = self.node(parent_key)?;
        identities.require(Perms::CREATE, &parent.acl)?;
        if mode.is_sequential() {
            scratch.path.clear();
            scratch.path.extend_from_slice(path);
            write!(scratch.path, "{:010}", parent.children_created).expect("a Vec takes any write");
            path = &scratch.path;
        }
        if !path::is_valid(path) || self.state.tree.node_count() >= Tree::MAX_NODES {
            return Err(ErrorCode::BadArguments);
        }
        let key = self.key(path);
        if self.node(key).is_ok() {
            return Err(ErrorCode::NodeExists);
        }
        if matches!(parent.lifetime, Lifetime::Ephemeral(_)) {
            return Err(ErrorCode::NoChildrenForEphemerals);
        }
        self.require_quota(path, None, create.data)?;

        parent.children += 1;
        parent.children_created = parent.children_created.wrapping_add(1);
        self.overlay.put_node(self.state, parent_key, Some(parent));
        let node = Outline {
            acl: SharedAcl::new(acl),
            lifetime,
            mtime: self.unix_ms,
            data_len: len_of(create.data),
            version: 0,
            aversion: 0,
            children: 0,
            children_created: 0,
        };
        self.overlay.create_node(self.state, key, node);
        let reply_with_stat = create.opcode != OpCode::Create;
        Ok(Change::Create { path, data: create.data, acl, lifetime, reply_with_stat })
    }

    #[inline]
    fn require_quota(
        &mut self,
        path: &[u8],
        old_len: Option<i32>,
        data: Option<&[u8]>,
    ) -> Result<(), ErrorCode> {
        if !self.rules.enforce_quotas {
            return Ok(());
        }
        let growth = Usage::of_change(old_len, len_of(data));
        self.state.check_quota(path, growth, self.complaints, self.unix_ms)
    }

    fn lifetime(
        &self,
        session: SessionId,
        mode: CreateMode,
        create: &Create<'_>,
    ) -> Result<Lifetime, ErrorCode> {
        if mode.has_ttl() && !self.rules.extended_types {
            return Err(ErrorCode::Unimplemented);
        }
        let allowed_ttls = if mode.has_ttl() { 1..=MAX_TTL_MS } else { i64::MIN..=-1 };
        if !allowed_ttls.contains(&create.ttl_ms) {
            return Err(ErrorCode::BadArguments);
        }
        if mode.is_ephemeral() && session == SessionId::NONE {
            return Err(ErrorCode::EphemeralOnLocalSession);
        }
        Ok(match create.opcode {
            OpCode::CreateContainer => Lifetime::Container,
            _ if mode.has_ttl() => Lifetime::Ttl { ms: create.ttl_ms },
            _ if mode.is_ephemeral() => Lifetime::Ephemeral(session),
            _ => Lifetime::Persistent,
        })
    }

    pub fn set_acl<'a>(
        &mut self,
        identities: Identities<'_>,
        path: Option<&'a [u8]>,
        acl: Option<Acl<'_>>,
        version: i32,
        scratch: &'a mut Scratch,
    ) -> Result<Change<'a>, ErrorCode> {
        let key = self.key(valid(path)?);
        let acl = identities.resolve(acl, self.rules.schemes, &mut scratch.acl)?;
        let mut node = self.node(key)?;
        identities.require(Perms::ADMIN, &node.acl)?;
        let aversion = next_version(node.aversion, version)?;
        (node.aversion, node.acl) = (aversion, SharedAcl::new(acl));
        self.overlay.put_node(self.state, key, Some(node));
        Ok(Change::SetAcl { path: key.path, acl, aversion })
    }

    /// Deletes a container or TTL node whose time has come or, for a client, any node that is not
    /// ephemeral. ZooKeeper checks no ACL for a client here, which lets anyone delete anything.
    pub fn reap<'a>(
        &mut self,
        client: Option<Identities<'_>>,
        path: Option<&'a [u8]>,
    ) -> Result<Change<'a>, ErrorCode> {
        let removal = self.removal(path)?;
        let node = self.node(removal.key)?;
        require_empty(&node)?;
        match client {
            None if self.rules.is_due(&node, self.unix_ms) => {}
            Some(identities) if !matches!(node.lifetime, Lifetime::Ephemeral(_)) => {
                identities.require(Perms::DELETE, &removal.parent.acl)?;
            }
            _ => return Err(ErrorCode::BadVersion),
        }
        Ok(self.remove(removal))
    }

    /// Returns whether the node was the session's, and is now deleted.
    pub fn delete_ephemeral(&mut self, session: SessionId, path: &[u8]) -> bool {
        let Ok(removal) = self.removal(Some(path)) else { return false };
        let owned =
            self.node(removal.key).is_ok_and(|n| n.lifetime == Lifetime::Ephemeral(session));
        if owned {
            self.remove(removal);
        }
        owned
    }

    fn removal<'a>(&self, path: Option<&'a [u8]>) -> Result<Removal<'a>, ErrorCode> {
        let path = path.ok_or(ErrorCode::MarshallingError)?;
        if [path::ROOT, path::SYSTEM, path::QUOTA, path::CONFIG].contains(&path) {
            return Err(ErrorCode::BadArguments);
        }
        let parent_key = self.parent_key(path)?;
        Ok(Removal { key: self.key(path), parent_key, parent: self.node(parent_key)? })
    }

    fn remove<'a>(&mut self, Removal { key, parent_key, mut parent }: Removal<'a>) -> Change<'a> {
        parent.children -= 1;
        self.overlay.put_node(self.state, parent_key, Some(parent));
        self.overlay.put_node(self.state, key, None);
        Change::Delete { path: key.path }
    }

    fn parent_key<'a>(&self, path: &'a [u8]) -> Result<PathKey<'a>, ErrorCode> {
        match path::split(path) {
            Some((parent, _)) if !path.contains(&0) => Ok(self.key(parent)),
            _ => Err(ErrorCode::BadArguments),
        }
    }

    /// A path that finds a node is valid, so only one that finds none has to be examined.
    #[inline]
    fn existing<'a>(&self, path: Option<&'a [u8]>) -> Result<(PathKey<'a>, Outline), ErrorCode> {
        let key = self.key(path.filter(|path| !path.is_empty()).ok_or(ErrorCode::BadArguments)?);
        match self.node(key) {
            Ok(node) => Ok((key, node)),
            Err(missing) => valid(path).and(Err(missing)),
        }
    }

    #[inline]
    fn key<'a>(&self, path: &'a [u8]) -> PathKey<'a> {
        self.state.tree.hasher().key(path)
    }

    #[inline]
    fn node(&self, key: PathKey<'_>) -> Result<Outline, ErrorCode> {
        self.overlay.node(self.state, key).ok_or(ErrorCode::NoNode)
    }
}

fn valid(path: Option<&[u8]>) -> Result<&[u8], ErrorCode> {
    path.filter(|path| path::is_valid(path)).ok_or(ErrorCode::BadArguments)
}

fn require_empty(node: &Outline) -> Result<(), ErrorCode> {
    if node.children == 0 { Ok(()) } else { Err(ErrorCode::NotEmpty) }
}

#[inline]
fn next_version(current: i32, expected: i32) -> Result<i32, ErrorCode> {
    if expected == -1 || expected == current {
        Ok(current.wrapping_add(1))
    } else {
        Err(ErrorCode::BadVersion)
    }
}

//! Writes a state as a directory that every ZooKeeper since 3.4 can start from.

use simd_adler32::Adler32;
use zabra_wal::{Disk, DiskError, DiskFile};

use super::FORMAT_VERSION;
use super::directory::{ACCEPTED_EPOCH, CURRENT_EPOCH};
use super::owner::owner_of;
use super::snapshot::{END_MARK, OPEN_ACL_KEY, SNAPSHOT_MAGIC};
use crate::proto::Put;
use crate::state::State;
use crate::tree::{AclId, IdMap, Node, NodeId, Tree};

const DRAFT_NAME: &str = "unfinished.tmp";
const WRITE_BYTES: usize = 1 << 20;

/// Writes the epochs, and then one snapshot, which appears only once it is whole.
pub fn write_directory(disk: &impl Disk, state: &State, accepted: u32) -> Result<(), DiskError> {
    let current = state.zxid().epoch();
    disk.replace_file(ACCEPTED_EPOCH, accepted.max(current).to_string().as_bytes())?;
    disk.replace_file(CURRENT_EPOCH, current.to_string().as_bytes())?;
    let file = disk.create(DRAFT_NAME)?;
    let mut writer = Writer { file, len: 0, out: Vec::new(), checksum: Adler32::new() };
    writer.write(state)?;
    writer.file.sync()?;
    disk.rename(DRAFT_NAME, &format!("snapshot.{:x}", state.zxid().0))?;
    disk.sync()
}

struct Writer<F> {
    file: F,
    len: u64,
    out: Vec<u8>,
    checksum: Adler32,
}

impl<F: DiskFile> Writer<F> {
    /// Ends with the first seal. What may follow depends on the reader's release and settings.
    fn write(&mut self, state: &State) -> Result<(), DiskError> {
        self.out.put_raw(&SNAPSHOT_MAGIC);
        self.out.put_i32(FORMAT_VERSION);
        self.out.put_i64(-1);
        self.out.put_list(state.sessions().iter(), |out, session| {
            out.put_u64(session.id.0);
            out.put_i32(session.timeout_ms);
        });
        let tree = state.tree();
        let nodes = (0..tree.slot_end()).filter_map(|slot| tree.occupant(NodeId(slot)));
        let guarded = nodes.filter(|node| node.acl_id() != AclId::OPEN);
        let acls: IdMap<_, _> = guarded.map(|node| (node.acl_id(), node.acl().list())).collect();
        self.out.put_list(acls, |out, (id, acl)| {
            out.put_i64(id.0.into());
            out.put_raw(acl.encoded());
        });
        self.write_nodes(tree)?;
        self.out.put_raw(&END_MARK);
        self.flush()?;
        self.out.put_u64(self.checksum.finish().into());
        self.out.put_raw(&END_MARK);
        self.flush()
    }

    /// Parents first. The root's path is empty.
    fn write_nodes(&mut self, tree: &Tree) -> Result<(), DiskError> {
        let (root, mut path) = (tree.node(NodeId::ROOT), Vec::new());
        self.write_node(&path, root)?;
        let mut open = vec![(root.children(), 0)];
        while let Some((children, path_len)) = open.last_mut() {
            let Some(node) = children.next() else {
                open.pop();
                continue;
            };
            path.truncate(*path_len);
            path.push(b'/');
            path.extend_from_slice(node.name());
            self.write_node(&path, node)?;
            open.push((node.children(), path.len()));
        }
        Ok(())
    }

    fn write_node(&mut self, path: &[u8], node: Node<'_>) -> Result<(), DiskError> {
        let (out, image, acl) = (&mut self.out, node.image(), node.acl_id());
        out.put_bytes(path);
        out.put_nullable(image.data);
        out.put_i64(if acl == AclId::OPEN { OPEN_ACL_KEY } else { acl.0.into() });
        out.put_u64(image.czxid.0);
        out.put_u64(image.mzxid.0);
        out.put_i64(image.ctime);
        out.put_i64(image.mtime);
        for counter in [image.version, image.children_created, image.aversion] {
            out.put_i32(counter);
        }
        out.put_u64(owner_of(image.lifetime));
        out.put_u64(image.pzxid.0);
        if out.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), DiskError> {
        self.checksum.write(&self.out);
        self.file.write_at(self.len, &self.out)?;
        self.len += self.out.len() as u64;
        self.out.clear();
        Ok(())
    }
}

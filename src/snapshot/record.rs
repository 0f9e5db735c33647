//! The records inside a snapshot's blocks.

use crate::config::ServerId;
use crate::proto::{Acl, Decode, Malformed, Put, Reader, Zxid};
use crate::state::Session;
use crate::tree::{AclId, NodeId, NodeImage};

/// Slots and ACL ids are the writer's own. They only tie the records of one file together.
pub(super) enum Record<'a> {
    Session(Session),
    /// Comes before the first node that has it.
    Acl(AclId, Acl<'a>),
    /// Nodes come in any order. `image.acl` is not stored: `acl` names it.
    Node {
        slot: NodeId,
        parent: NodeId,
        has_children: bool,
        acl: AclId,
        image: NodeImage<'a>,
    },
    /// The state is as it was taken over from ZooKeeper, whose log ended at `logged`.
    Imported {
        logged: Zxid,
    },
    End {
        zxid: Zxid,
        digest: u64,
    },
}

impl Record<'_> {
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Session(session) => {
                out.put_u8(1);
                out.put_u64(session.id.0);
                out.put_raw(&session.password.0);
                out.put_i32(session.timeout_ms);
                out.put_u32(session.owner.0);
                out.put_u64(session.attached.0);
                out.put_bool(session.closing);
            }
            Self::Acl(id, acl) => {
                out.put_u8(2);
                out.put_u32(id.0);
                out.put_raw(acl.encoded());
            }
            Self::Node { slot, parent, has_children, acl, image } => {
                out.put_u8(3);
                out.put_u32(slot.0);
                out.put_u32(parent.0);
                out.put_bool(has_children);
                out.put_u32(acl.0);
                image.lifetime.encode(out);
                for zxid in [image.czxid, image.mzxid, image.pzxid] {
                    out.put_u64(zxid.0);
                }
                out.put_i64(image.ctime);
                out.put_i64(image.mtime);
                for counter in [image.version, image.aversion, image.children_created] {
                    out.put_i32(counter);
                }
                out.put_bytes(image.name);
                out.put_nullable(image.data);
            }
            Self::Imported { logged } => {
                out.put_u8(5);
                out.put_u64(logged.0);
            }
            Self::End { zxid, digest } => {
                out.put_u8(4);
                out.put_u64(zxid.0);
                out.put_u64(digest);
            }
        }
    }
}

impl<'a> Decode<'a> for Record<'a> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(match reader.read::<u8>()? {
            1 => Self::Session(Session {
                id: reader.read()?,
                password: reader.read()?,
                timeout_ms: reader.read()?,
                owner: ServerId(reader.read()?),
                attached: reader.read()?,
                closing: reader.read()?,
            }),
            2 => Self::Acl(AclId(reader.read()?), reader.read()?),
            3 => Self::Node {
                slot: NodeId(reader.read()?),
                parent: NodeId(reader.read()?),
                has_children: reader.read()?,
                acl: AclId(reader.read()?),
                image: NodeImage {
                    acl: Acl::OPEN,
                    lifetime: reader.read()?,
                    czxid: reader.read()?,
                    mzxid: reader.read()?,
                    pzxid: reader.read()?,
                    ctime: reader.read()?,
                    mtime: reader.read()?,
                    version: reader.read()?,
                    aversion: reader.read()?,
                    children_created: reader.read()?,
                    name: reader.read()?,
                    data: reader.read()?,
                },
            },
            4 => Self::End { zxid: reader.read()?, digest: reader.read()? },
            5 => Self::Imported { logged: reader.read()? },
            _ => return Err(Malformed),
        })
    }
}

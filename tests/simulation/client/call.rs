//! What a client can ask for, and its bytes on the wire.

use std::fmt;
use std::rc::Rc;

use zabra::proto::{
    Acl, AclEntry, Create, CreateMode, MultiHeader, NodeRead, OpCode, PING_XID, Perms, Put, Step,
    put_request,
};

use super::Reconfig;

pub type Path = Rc<str>;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Data(pub Rc<[u8]>);

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes from {:02x?}", self.0.len(), &self.0[..self.0.len().min(4)])
    }
}

/// A write that may be part of a multi.
#[derive(Debug, Clone)]
pub enum Edit {
    Create { path: Path, data: Data, mode: CreateMode },
    Set { path: Path, data: Data, version: i32 },
    Delete { path: Path, version: i32 },
    Check { path: Path, version: i32 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    Data,
    Exists,
    Children,
}

#[derive(Debug, Clone)]
pub enum Call {
    Edit(Edit),
    Multi(Vec<Edit>),
    SetAcl { path: Path, variant: u8 },
    Reconfig(Box<Reconfig>),
    Close,
    Read { view: View, path: Path, watch: bool },
    Sync,
    AddWatch { path: Path, is_recursive: bool },
    Ping,
}

/// One of many lists that all let anybody do anything. Variant 0 is the usual one.
pub fn acl_bytes(variant: u8) -> Vec<u8> {
    let address = format!("10.0.0.{variant}");
    let entry = |scheme, id| AclEntry { perms: Perms::ALL, scheme: Some(scheme), id: Some(id) };
    let entries = [entry(b"world", b"anyone"), entry(b"ip", address.as_bytes())];
    let mut bytes = Vec::new();
    bytes.put_list(&entries[..if variant == 0 { 1 } else { 2 }], |out, entry| entry.encode(out));
    bytes
}

impl Edit {
    fn step(&self) -> Step<'_> {
        match self {
            Self::Create { path, data, mode } => Step::Create(Create {
                opcode: match mode {
                    CreateMode::Container => OpCode::CreateContainer,
                    _ => OpCode::Create2,
                },
                path: Some(path.as_bytes()),
                data: Some(&data.0),
                acl: Some(Acl::OPEN),
                flags: *mode as i32,
                ttl_ms: -1,
            }),
            Self::Set { path, data, version } => Step::SetData {
                path: Some(path.as_bytes()),
                data: Some(&data.0),
                version: *version,
            },
            Self::Delete { path, version } => {
                Step::Delete { path: Some(path.as_bytes()), version: *version }
            }
            Self::Check { path, version } => {
                Step::Check { path: Some(path.as_bytes()), version: *version }
            }
        }
    }
}

impl Call {
    pub fn create_as(path: &str, mode: CreateMode, data: &[u8]) -> Self {
        Self::Edit(Edit::Create { path: path.into(), data: Data(data.into()), mode })
    }

    pub fn create(path: &str) -> Self {
        Self::create_as(path, CreateMode::Persistent, b"made")
    }

    pub fn ephemeral(path: &str) -> Self {
        Self::create_as(path, CreateMode::Ephemeral, b"held")
    }

    pub fn set(path: &str) -> Self {
        Self::Edit(Edit::Set { path: path.into(), data: Data(Rc::new(*b"set")), version: -1 })
    }

    pub fn delete(path: &str) -> Self {
        Self::Edit(Edit::Delete { path: path.into(), version: -1 })
    }

    pub fn get(path: &str) -> Self {
        Self::Read { view: View::Data, path: path.into(), watch: false }
    }

    pub fn is_write(&self) -> bool {
        matches!(
            self,
            Self::Edit(_) | Self::Multi(_) | Self::SetAcl { .. } | Self::Reconfig(_) | Self::Close
        )
    }

    pub fn encode(&self, xid: i32, out: &mut Vec<u8>) {
        match self {
            Self::Edit(edit) => {
                put_request(out, xid, edit.step().opcode(), |out| edit.step().encode(out));
            }
            Self::Multi(edits) => put_request(out, xid, OpCode::Multi, |out| {
                for step in edits.iter().map(Edit::step) {
                    MultiHeader::step(step.opcode()).encode(out);
                    step.encode(out);
                }
                MultiHeader::END.encode(out);
            }),
            Self::SetAcl { path, variant } => put_request(out, xid, OpCode::SetAcl, |out| {
                out.put_bytes(path.as_bytes());
                out.put_raw(&acl_bytes(*variant));
                out.put_i32(-1);
            }),
            Self::Reconfig(call) => put_request(out, xid, OpCode::Reconfig, |out| call.encode(out)),
            Self::Close => put_request(out, xid, OpCode::CloseSession, |_| {}),
            Self::Read { view, path, watch } => {
                let opcode = match view {
                    View::Data => OpCode::GetData,
                    View::Exists => OpCode::Exists,
                    View::Children => OpCode::GetChildren2,
                };
                let read = NodeRead { path: path.as_bytes(), watch: *watch };
                put_request(out, xid, opcode, |out| read.encode(out));
            }
            Self::Sync => put_request(out, xid, OpCode::Sync, |out| out.put_bytes(b"/")),
            Self::AddWatch { path, is_recursive } => {
                put_request(out, xid, OpCode::AddWatch, |out| {
                    out.put_bytes(path.as_bytes());
                    out.put_i32((*is_recursive).into());
                })
            }
            Self::Ping => put_request(out, PING_XID, OpCode::Ping, |_| {}),
        }
    }
}

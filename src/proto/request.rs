//! What a client sends after the handshake.
//!
//! A null path in a write is kept, because ZooKeeper refuses it only after other checks and
//! spends a zxid on it. In a read it is simply malformed.

use super::{Acl, CreateMode, Decode, List, Malformed, MultiHeader, OpCode, Put, Reader, Zxid};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RequestHeader {
    pub xid: i32,
    /// `None` if the number is not an opcode.
    pub opcode: Option<OpCode>,
}

impl Decode<'_> for RequestHeader {
    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { xid: reader.read()?, opcode: OpCode::from_code(reader.read()?) })
    }
}

/// Appends a request's frame.
#[inline]
pub fn put_request(out: &mut Vec<u8>, xid: i32, opcode: OpCode, body: impl FnOnce(&mut Vec<u8>)) {
    out.put_frame(|out| {
        out.put_i32(xid);
        out.put_i32(opcode as i32);
        body(out);
    });
}

/// The path with which most requests begin. `request` need not be whole.
#[inline]
pub fn path_of(request: &[u8]) -> Option<&[u8]> {
    let mut reader = Reader::new(request);
    reader.read::<RequestHeader>().ok()?;
    reader.read::<&[u8]>().ok().filter(|path| path.starts_with(b"/"))
}

/// A request, sorted by what it takes to answer it.
#[derive(Debug, Clone, Copy)]
pub enum Request<'a> {
    Read(Read<'a>),
    Write(Write<'a>),
    Watch(WatchRequest<'a>),
    Sync {
        path: Option<&'a [u8]>,
    },
    Auth {
        scheme: Option<&'a [u8]>,
        credentials: Option<&'a [u8]>,
    },
    Sasl {
        token: &'a [u8],
    },
    Ping,
    /// An opcode that does not exist, or that is not allowed here.
    Unsupported,
}

impl<'a> Request<'a> {
    /// Decodes the body that follows a header. Bytes left over are ignored.
    #[inline]
    pub fn decode(opcode: Option<OpCode>, body: &mut Reader<'a>) -> Result<Self, Malformed> {
        use OpCode as Op;
        let Some(opcode) = opcode else { return Ok(Self::Unsupported) };
        Ok(match opcode {
            Op::GetData => Self::Read(Read::GetData(body.read()?)),
            Op::Exists => Self::Read(Read::Exists(body.read()?)),
            Op::GetChildren => Self::Read(Read::GetChildren(body.read()?)),
            Op::GetChildren2 => Self::Read(Read::GetChildren2(body.read()?)),
            Op::GetAcl => Self::Read(Read::GetAcl { path: body.read()? }),
            Op::GetAllChildrenNumber => Self::Read(Read::CountDescendants { path: body.read()? }),
            Op::GetEphemerals => Self::Read(Read::GetEphemerals { prefix: body.read()? }),
            Op::MultiRead => Self::Read(Read::Multi(body.read()?)),
            Op::WhoAmI => Self::Read(Read::WhoAmI),

            Op::Create
            | Op::Create2
            | Op::CreateContainer
            | Op::CreateTtl
            | Op::Delete
            | Op::SetData => Self::Write(Write::Step(Step::decode(opcode, body)?)),
            Op::SetAcl => Self::Write(Write::SetAcl {
                path: body.read()?,
                acl: body.read()?,
                version: body.read()?,
            }),
            Op::Multi => Self::Write(Write::Multi(body.rest())),
            Op::DeleteContainer => Self::Write(Write::DeleteContainer { path: body.read()? }),
            Op::Reconfig => Self::Write(Write::Reconfig {
                joining: body.read()?,
                leaving: body.read()?,
                members: body.read()?,
                from_version: body.read()?,
            }),
            Op::CloseSession => Self::Write(Write::CloseSession),

            Op::AddWatch => {
                Self::Watch(WatchRequest::Add { path: watched_path(body)?, mode: body.read()? })
            }
            Op::CheckWatches => {
                Self::Watch(WatchRequest::Check { path: watched_path(body)?, kind: body.read()? })
            }
            Op::RemoveWatches => {
                Self::Watch(WatchRequest::Remove { path: watched_path(body)?, kind: body.read()? })
            }
            Op::SetWatches | Op::SetWatches2 => {
                Self::Watch(WatchRequest::Restore(SetWatches::decode(opcode, body)?))
            }

            Op::Sync => Self::Sync { path: body.read()? },
            Op::Auth => {
                let _type: i32 = body.read()?;
                Self::Auth { scheme: body.read()?, credentials: body.read()? }
            }
            Op::Sasl => Self::Sasl { token: body.read()? },
            Op::Ping => Self::Ping,
            Op::Check | Op::CreateSession => Self::Unsupported,
        })
    }
}

/// A request that is answered from the state and the caller's identities alone.
#[derive(Debug, Clone, Copy)]
pub enum Read<'a> {
    Exists(NodeRead<'a>),
    GetData(NodeRead<'a>),
    GetChildren(NodeRead<'a>),
    GetChildren2(NodeRead<'a>),
    GetAcl { path: &'a [u8] },
    CountDescendants { path: &'a [u8] },
    GetEphemerals { prefix: Option<&'a [u8]> },
    Multi(Multi<'a>),
    WhoAmI,
}

/// The body of the reads that can leave a watch.
#[derive(Debug, Clone, Copy)]
pub struct NodeRead<'a> {
    pub path: &'a [u8],
    pub watch: bool,
}

impl NodeRead<'_> {
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_bytes(self.path);
        out.put_bool(self.watch);
    }
}

impl<'a> Decode<'a> for NodeRead<'a> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self { path: reader.read()?, watch: reader.read()? })
    }
}

/// A request that becomes a transaction, even when it fails.
#[derive(Debug, Clone, Copy)]
pub enum Write<'a> {
    Step(Step<'a>),
    SetAcl {
        path: Option<&'a [u8]>,
        acl: Option<Acl<'a>>,
        version: i32,
    },
    /// Not yet decoded as a [`Multi`]: a malformed one uses a zxid too.
    Multi(&'a [u8]),
    DeleteContainer {
        path: Option<&'a [u8]>,
    },
    Reconfig {
        joining: Option<&'a [u8]>,
        leaving: Option<&'a [u8]>,
        members: Option<&'a [u8]>,
        from_version: i64,
    },
    CloseSession,
}

/// A write that may be part of a multi.
#[derive(Debug, Clone, Copy)]
pub enum Step<'a> {
    Create(Create<'a>),
    Delete { path: Option<&'a [u8]>, version: i32 },
    SetData { path: Option<&'a [u8]>, data: Option<&'a [u8]>, version: i32 },
    Check { path: Option<&'a [u8]>, version: i32 },
}

#[derive(Debug, Clone, Copy)]
pub struct Create<'a> {
    /// One of the four create opcodes. It decides the kind of node and the shape of the reply.
    pub opcode: OpCode,
    pub path: Option<&'a [u8]>,
    pub data: Option<&'a [u8]>,
    pub acl: Option<Acl<'a>>,
    /// A [`CreateMode`], unless the client is wrong.
    pub flags: i32,
    /// −1 unless the opcode is [`OpCode::CreateTtl`].
    pub ttl_ms: i64,
}

impl<'a> Step<'a> {
    #[inline]
    fn decode(opcode: OpCode, body: &mut Reader<'a>) -> Result<Self, Malformed> {
        let path = body.read()?;
        Ok(match opcode {
            OpCode::SetData => Self::SetData { path, data: body.read()?, version: body.read()? },
            OpCode::Delete => Self::Delete { path, version: body.read()? },
            OpCode::Check => Self::Check { path, version: body.read()? },
            OpCode::Create | OpCode::Create2 | OpCode::CreateContainer | OpCode::CreateTtl => {
                Self::Create(Create {
                    opcode,
                    path,
                    data: body.read()?,
                    acl: body.read()?,
                    flags: body.read()?,
                    ttl_ms: if opcode == OpCode::CreateTtl { body.read()? } else { -1 },
                })
            }
            _ => return Err(Malformed),
        })
    }

    #[inline]
    pub fn path(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Create(create) => create.path,
            Self::Delete { path, .. } | Self::SetData { path, .. } | Self::Check { path, .. } => {
                path
            }
        }
    }

    pub fn opcode(&self) -> OpCode {
        match self {
            Self::Create(create) => create.opcode,
            Self::Delete { .. } => OpCode::Delete,
            Self::SetData { .. } => OpCode::SetData,
            Self::Check { .. } => OpCode::Check,
        }
    }

    /// Appends the body, which follows a request header or a [`MultiHeader`].
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Create(Create { opcode, path, data, acl, flags, ttl_ms }) => {
                out.put_nullable(path);
                out.put_nullable(data);
                match acl {
                    Some(acl) => out.put_raw(acl.encoded()),
                    None => out.put_i32(-1),
                }
                out.put_i32(flags);
                if opcode == OpCode::CreateTtl {
                    out.put_i64(ttl_ms);
                }
            }
            Self::SetData { path, data, version } => {
                out.put_nullable(path);
                out.put_nullable(data);
                out.put_i32(version);
            }
            Self::Delete { path, version } | Self::Check { path, version } => {
                out.put_nullable(path);
                out.put_i32(version);
            }
        }
    }
}

/// The steps of a multi or multiRead, checked to be all writes or all reads.
#[derive(Debug, Clone, Copy)]
pub struct Multi<'a>(&'a [u8]);

#[derive(Debug, Clone, Copy)]
pub enum MultiStep<'a> {
    Write(Step<'a>),
    GetData { path: &'a [u8] },
    GetChildren { path: &'a [u8] },
}

impl<'a> Multi<'a> {
    pub fn steps(&self) -> impl Iterator<Item = MultiStep<'a>> + use<'a> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || MultiStep::next(&mut reader).ok()?)
    }
}

impl<'a> Decode<'a> for Multi<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let start = reader.clone();
        let mut writes = None;
        while let Some(step) = MultiStep::next(reader)? {
            let is_write = matches!(step, MultiStep::Write(_));
            if *writes.get_or_insert(is_write) != is_write {
                return Err(Malformed);
            }
        }
        Ok(Self(reader.since(&start)))
    }
}

impl<'a> MultiStep<'a> {
    fn next(reader: &mut Reader<'a>) -> Result<Option<Self>, Malformed> {
        let header: MultiHeader = reader.read()?;
        if header.done {
            return Ok(None);
        }
        Ok(Some(match OpCode::from_code(header.opcode).ok_or(Malformed)? {
            OpCode::GetData => Self::GetData { path: reader.read::<NodeRead>()?.path },
            OpCode::GetChildren => Self::GetChildren { path: reader.read::<NodeRead>()?.path },
            opcode => Self::Write(match Step::decode(opcode, reader)? {
                step if step.path().is_none() => return Err(Malformed),
                Step::Create(create) => Step::Create(create.inside_multi()?),
                step => step,
            }),
        }))
    }
}

impl Create<'_> {
    /// Inside a multi the flags, and not the opcode, decide the kind of node.
    fn inside_multi(self) -> Result<Self, Malformed> {
        let mode = CreateMode::from_code(self.flags);
        let sent_ttl = self.opcode == OpCode::CreateTtl;
        let (opcode, ttl_ms) = match mode {
            Some(mode) if mode.has_ttl() && sent_ttl => return Ok(self),
            Some(mode) if mode.has_ttl() => return Err(Malformed),
            Some(CreateMode::Container) => (OpCode::CreateContainer, -1),
            _ if sent_ttl => (OpCode::Create, -1),
            Some(_) => return Ok(self),
            None => return Err(Malformed),
        };
        Ok(Self { opcode, ttl_ms, ..self })
    }
}

/// A request that concerns the connection's watches.
#[derive(Debug, Clone, Copy)]
pub enum WatchRequest<'a> {
    Add { path: &'a [u8], mode: i32 },
    Check { path: &'a [u8], kind: i32 },
    Remove { path: &'a [u8], kind: i32 },
    Restore(SetWatches<'a>),
}

/// ZooKeeper accepts a watch on null. Like the empty path, it never fires.
fn watched_path<'a>(body: &mut Reader<'a>) -> Result<&'a [u8], Malformed> {
    Ok(body.read::<Option<_>>()?.unwrap_or_default())
}

/// The watches that a client brings along when it reconnects.
#[derive(Debug, Clone, Copy)]
pub struct SetWatches<'a> {
    /// The last zxid that the client saw. Signed on the wire, and compared so.
    pub seen: Zxid,
    pub data: List<'a, &'a [u8]>,
    pub exist: List<'a, &'a [u8]>,
    pub child: List<'a, &'a [u8]>,
    pub persistent: List<'a, &'a [u8]>,
    pub recursive: List<'a, &'a [u8]>,
}

impl<'a> SetWatches<'a> {
    fn decode(opcode: OpCode, body: &mut Reader<'a>) -> Result<Self, Malformed> {
        let (seen, data, exist, child) = (body.read()?, body.read()?, body.read()?, body.read()?);
        let mut second_version_list = || match opcode {
            OpCode::SetWatches2 => body.read(),
            _ => Ok(List::from_encoded(&[0; 4])),
        };
        let (persistent, recursive) = (second_version_list()?, second_version_list()?);
        Ok(Self { seen, data, exist, child, persistent, recursive })
    }
}

//! One connection's requests and the order of their replies, free of I/O.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use zabra::proto::{
    EVENT_XID, OpCode, PING_XID, Reader, ReplyHeader, WatchEvent, Zxid, put_request,
};

use super::call::{Call, Examiner, Expect};

#[derive(Default)]
pub struct Session {
    /// The connection's place in its pool.
    pub index: usize,
    /// Encoded requests that the socket has not taken yet.
    pub(super) unsent: Vec<u8>,
    pub(super) last_zxid: Zxid,
    pub(super) closing: bool,
    last_xid: i32,
    pending: VecDeque<Pending>,
    examiner: Examiner,
}

struct Pending {
    xid: i32,
    expect: Expect,
    since: Instant,
}

/// A frame that has passed its checks.
#[derive(Debug, Clone, Copy)]
pub enum Incoming<'a> {
    /// The answer to the oldest request. It has no body if the node was, as allowed, missing.
    Reply {
        since: Instant,
        body: Option<&'a [u8]>,
    },
    Event(WatchEvent<'a>),
}

impl Session {
    /// Queues a request. `since` comes back with the reply.
    #[inline(always)]
    pub fn send(&mut self, call: Call, since: Instant) {
        // Negative xids are reserved.
        let xid = self.last_xid.checked_add(1).unwrap_or(1);
        self.last_xid = xid;
        self.closing = matches!(call, Call::Close);
        let expect = self.examiner.ask(call, xid, &mut self.unsent);
        self.pending.push_back(Pending { xid, expect, since });
    }

    pub fn in_flight(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn ping(&mut self) {
        put_request(&mut self.unsent, PING_XID, OpCode::Ping, |_| ());
    }

    /// Checks a frame. The answer to a ping yields nothing.
    #[inline]
    pub(super) fn accept<'a>(&mut self, frame: &'a [u8]) -> Result<Option<Incoming<'a>>> {
        let mut reader = Reader::new(frame);
        let header: ReplyHeader = reader.read()?;
        match header.xid {
            PING_XID => return Ok(None),
            EVENT_XID => return Ok(Some(Incoming::Event(reader.read()?))),
            _ => {}
        }
        let Some(Pending { xid, expect, since }) = self.pending.pop_front() else {
            bail!("a reply with xid {} when none was due", header.xid);
        };
        ensure!(header.xid == xid, "a reply with xid {} when {xid} was due", header.xid);
        let body = reader.rest();
        self.examiner
            .judge(expect, header, body)
            .with_context(|| format!("wrong reply to {expect:?}"))?;
        ensure!(
            header.zxid >= self.last_zxid && header.zxid != Zxid::NONE,
            "the zxid went back from {} to {}",
            self.last_zxid,
            header.zxid
        );
        self.last_zxid = header.zxid;
        Ok(Some(Incoming::Reply { since, body: (header.error == 0).then_some(body) }))
    }
}

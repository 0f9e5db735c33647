//! One connection's requests and the order of their replies, free of I/O.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use zabra::proto::{
    EVENT_XID, OpCode, PING_XID, Put, Reader, ReplyHeader, WatchEvent, Zxid, put_request,
};

use super::call::{Call, Examiner, Expect, Style};

const AUTH_XID: i32 = -4;
/// No secret: it guards only the random bytes of a run.
const IDENTITY: &[u8] = b"zabra-bench:zabra-bench";

#[derive(Default)]
pub struct Session {
    /// The connection's place in its pool.
    pub index: usize,
    /// Encoded requests that the socket has not taken yet.
    pub(super) unsent: Vec<u8>,
    pub(super) last_zxid: Zxid,
    pub(super) closing: bool,
    logged_in: bool,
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
        let style = Style { stamp: xid as u8, private: self.logged_in };
        let expect = self.unsent.put_frame(|out| {
            out.put_i32(xid);
            let opcode_place = out.len();
            out.put_i32(0);
            let (opcode, expect) = call.encode(style, out);
            out[opcode_place..][..4].copy_from_slice(&(opcode as i32).to_be_bytes());
            expect
        });
        self.pending.push_back(Pending { xid, expect, since });
    }

    pub fn in_flight(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn log_in(&mut self) {
        self.logged_in = true;
        put_request(&mut self.unsent, AUTH_XID, OpCode::Auth, |out| {
            out.put_i32(0);
            out.put_bytes(b"digest");
            out.put_bytes(IDENTITY);
        });
    }

    pub(super) fn ping(&mut self) {
        put_request(&mut self.unsent, PING_XID, OpCode::Ping, |_| ());
    }

    /// Checks a frame. The answer to a ping or a login yields nothing.
    #[inline]
    pub(super) fn accept<'a>(&mut self, frame: &'a [u8]) -> Result<Option<Incoming<'a>>> {
        let mut reader = Reader::new(frame);
        let header: ReplyHeader = reader.read()?;
        match header.xid {
            PING_XID => return Ok(None),
            AUTH_XID if header.error == 0 => return Ok(None),
            AUTH_XID => bail!("the digest login failed with error {}", header.error),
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

#[cfg(test)]
mod tests {
    use zabra::proto::{ErrorCode, MultiHeader, Stat, put_error_reply, put_reply};

    use super::*;
    use crate::client::{Steps, Value, listed_name};

    const LISTED_NODES: u32 = 100;
    const VALUE: Value = Value { key: 7, size: 20 };
    const GET: Call = Call::Get(b"/k", VALUE);
    const SET: Call = Call::Set(b"/k", VALUE);

    fn stat() -> Stat {
        let (czxid, mzxid, pzxid) = (Zxid(3), Zxid(5), Zxid(3));
        let rest = Stat { ctime: 1, mtime: 1, version: 1, data_length: 20, ..Stat::default() };
        Stat { czxid, mzxid, pzxid, ..rest }
    }

    /// The data that a write of `value` puts on the wire.
    fn written(value: Value) -> Vec<u8> {
        let mut session = Session::default();
        session.send(Call::Set(b"/k", value), Instant::now());
        let mut body = Reader::new(&session.unsent[12..]);
        body.read::<&[u8]>().unwrap();
        body.read::<&[u8]>().unwrap().to_vec()
    }

    fn answer(
        session: &mut Session,
        call: Call,
        zxid: u64,
        body: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        session.send(call, Instant::now());
        let mut frame = Vec::new();
        put_reply(&mut frame, session.last_xid, Zxid(zxid), body);
        session.accept(&frame[4..]).map(drop)
    }

    fn read(data: &[u8], stat: Stat) -> Result<()> {
        answer(&mut Session::default(), GET, 9, |out| {
            out.put_bytes(data);
            stat.encode(out);
        })
    }

    #[track_caller]
    fn assert_refused(outcome: Result<()>, reason: &str) {
        let message = format!("{:#}", outcome.unwrap_err());
        assert!(message.contains(reason), "{message}");
    }

    #[test]
    fn only_data_that_was_written_to_the_key_passes() {
        let good = written(VALUE);
        read(&good, stat()).unwrap();
        assert_refused(read(&good[..19], stat()), "never written");
        assert_refused(read(&written(Value { key: 8, ..VALUE }), stat()), "never written");
        for place in 0..good.len() {
            let mut damaged = good.clone();
            damaged[place] ^= 1;
            assert_refused(read(&damaged, stat()), "never written");
        }
    }

    #[test]
    fn a_stat_must_fit_its_node() {
        for wrong in [
            Stat { mzxid: Zxid(10), ..stat() },
            Stat { mzxid: Zxid(2), ..stat() },
            Stat { data_length: 19, ..stat() },
            Stat { num_children: 1, ..stat() },
            Stat { ctime: 0, ..stat() },
        ] {
            assert_refused(read(&written(VALUE), wrong), "impossible");
        }
    }

    #[test]
    fn zxids_never_go_back() {
        let session = &mut Session::default();
        answer(session, SET, 9, |out| stat().encode(out)).unwrap();
        assert_refused(answer(session, SET, 9, |out| stat().encode(out)), "after a write");
        assert_refused(answer(session, Call::Delete(b"/k"), 8, |_| ()), "went back");
    }

    #[test]
    fn a_read_sees_its_sessions_write() {
        let session = &mut Session::default();
        answer(session, SET, 9, |out| stat().encode(out)).unwrap();
        let mut read_at = |mzxid| {
            answer(session, Call::GetOwn(b"/k", VALUE), 9, |out| {
                out.put_bytes(&written(VALUE));
                Stat { mzxid: Zxid(mzxid), ..stat() }.encode(out);
            })
        };
        read_at(5).unwrap();
        assert_refused(read_at(4), "own write");
    }

    #[test]
    fn every_step_of_a_multi_succeeds() {
        let mut steps = Steps::new(false);
        steps.push(SET);
        let multi = |result: fn(&mut Vec<u8>)| {
            answer(&mut Session::default(), Call::Multi(&steps), 9, |out| {
                result(out);
                MultiHeader::END.encode(out);
            })
        };
        multi(|out| {
            MultiHeader::step(OpCode::SetData).encode(out);
            stat().encode(out);
        })
        .unwrap();
        assert_refused(multi(|out| MultiHeader::put_failure(out, None)), "step 0");
        assert_refused(multi(|_| ()), "step 0");
    }

    #[test]
    fn replies_come_in_order() {
        let session = &mut Session::default();
        session.send(GET, Instant::now());
        assert_refused(answer(session, Call::Delete(b"/k"), 9, |_| ()), "xid 2 when 1 was due");
    }

    #[test]
    fn a_missing_node_is_an_error_unless_the_call_allows_it() {
        let missing = |call| {
            let (mut session, mut frame) = (Session::default(), Vec::new());
            session.send(call, Instant::now());
            put_error_reply(&mut frame, 1, Zxid(9), ErrorCode::NoNode);
            session.accept(&frame[4..]).map(drop)
        };
        missing(Call::Discard(b"/k")).unwrap();
        assert_refused(missing(Call::Delete(b"/k")), "NoNode");
        assert_refused(missing(GET), "NoNode");
    }

    #[test]
    fn a_create_returns_its_path_and_no_more() {
        let create = |path: &[u8], extra: &[u8]| {
            answer(&mut Session::default(), Call::Create(b"/k", VALUE), 9, |out| {
                out.put_bytes(path);
                out.put_raw(extra);
            })
        };
        create(b"/k", b"").unwrap();
        assert_refused(create(b"/j", b""), "another path");
        assert_refused(create(b"/k", b"!"), "too many");
    }

    #[test]
    fn a_listing_holds_each_child_once_in_any_order() {
        let session = &mut Session::default();
        let mut list = |numbers: Vec<u32>| {
            answer(session, Call::ListFixed(b"/list", LISTED_NODES), 9, |out| {
                out.put_list(numbers, |out, n| out.put_bytes(listed_name(n).as_bytes()));
            })
        };
        list((0..LISTED_NODES).collect()).unwrap();
        list((0..LISTED_NODES).rev().collect()).unwrap();
        assert_refused(list((1..LISTED_NODES).collect()), "other children");
        assert_refused(list((1..LISTED_NODES).chain([1]).collect()), "other children");
    }
}

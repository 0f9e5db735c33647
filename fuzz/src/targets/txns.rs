//! Makes batches of transactions that no planner has checked.

use zabra::config::ServerId;
use zabra::proto::{ErrorCode, List, OpCode, Password, Put, SessionId, Zxid};
use zabra::state::{Change, Txn, TxnBody, TxnHeader};

use super::input::Input;

/// The bytes of a batch that mostly follows `previous`, in `epoch` or a later one.
pub fn batch(input: &mut Input<'_>, previous: Zxid, epoch: u32, session: SessionId) -> Vec<u8> {
    let next = Zxid(previous.0.wrapping_add(1)).max(Zxid::new(epoch, 0));
    let count = 1 + input.below(4) as i32;
    let mut out = Vec::new();
    out.put_u64(previous.0);
    out.put_u64(input.near(next.0));
    out.put_i32(count);
    out.put_u64(input.near(previous.0));
    out.put_u64(input.near(1 << 40));
    (0..count).for_each(|_| put_txn(input, session, &mut out));
    input.rarely_mangle(&mut out);
    out
}

fn put_txn(input: &mut Input<'_>, session: SessionId, out: &mut Vec<u8>) {
    let origin = ServerId(input.pick(&[1, 2, 3, ServerId::NONE.0]));
    let header = TxnHeader { origin, session: SessionId(input.near(session.0)), xid: 1 };
    let error = ErrorCode::NoNode;
    let mut encoded = Vec::new();
    let body = match input.below(12) {
        0..5 => TxnBody::Change(change(input, session, &mut encoded)),
        5 => TxnBody::OpenSession { timeout_ms: input.int(5000), password: Password::default() },
        6 => TxnBody::AttachSession { timeout_ms: input.int(5000) },
        7 => {
            encoded.put_list(0..input.below(3), |out, _| out.put_bytes(input.path()));
            let ephemerals = List::from_encoded(&encoded);
            TxnBody::CloseSession { complete: !input.flag(), ephemerals }
        }
        8 => {
            encoded.put_list(0..input.below(4), |out, _| {
                let (mut acl, mut txn) = (Vec::new(), Vec::new());
                let body = TxnBody::Change(change(input, session, &mut acl));
                Txn { header, body }.encode(&mut txn);
                // A step is a transaction without its origin, session and xid.
                out.put_raw(&txn[16..]);
            });
            TxnBody::Multi(List::from_encoded(&encoded))
        }
        9 => {
            let (steps, failed_step) = (input.int(2) as u32, input.int(1) as u32);
            TxnBody::FailedMulti { steps, failed_step, error }
        }
        10 => {
            let opcode = input.pick(&[OpCode::Create, OpCode::CreateSession, OpCode::CloseSession]);
            TxnBody::Failed { opcode, error, path: None }
        }
        _ => TxnBody::NewLeader { config: input.data().unwrap_or_default() },
    };
    Txn { header, body }.encode(out);
}

fn change<'a, 'i: 'a>(
    input: &mut Input<'i>,
    session: SessionId,
    acl: &'a mut Vec<u8>,
) -> Change<'a> {
    let path = input.path();
    match input.below(6) {
        0 | 1 => {
            *acl = input.acl();
            let (data, lifetime) = (input.data(), input.lifetime(session));
            let acl = List::from_encoded(acl);
            Change::Create { path, data, acl, lifetime, reply_with_stat: input.flag() }
        }
        2 => Change::Delete { path },
        3 => Change::SetData { path, data: input.data(), version: input.int(1) },
        4 => {
            *acl = input.acl();
            Change::SetAcl { path, acl: List::from_encoded(acl), aversion: input.int(1) }
        }
        _ => Change::Check { path },
    }
}

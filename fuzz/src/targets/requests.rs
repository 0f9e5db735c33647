//! Makes clients' requests: mostly well-formed, with any values.

use zabra::proto::{MultiHeader, OpCode as Op, Put, Zxid};

use super::input::Input;

const STEPS: [Op; 9] = [
    Op::Create,
    Op::SetData,
    Op::Delete,
    Op::Create2,
    Op::CreateContainer,
    Op::CreateTtl,
    Op::Check,
    Op::GetData,
    Op::GetChildren,
];

const OTHERS: [Op; 22] = [
    Op::Multi,
    Op::MultiRead,
    Op::Exists,
    Op::GetAcl,
    Op::SetAcl,
    Op::Sync,
    Op::Ping,
    Op::GetChildren2,
    Op::Reconfig,
    Op::CheckWatches,
    Op::RemoveWatches,
    Op::DeleteContainer,
    Op::Auth,
    Op::SetWatches,
    Op::Sasl,
    Op::GetEphemerals,
    Op::GetAllChildrenNumber,
    Op::SetWatches2,
    Op::AddWatch,
    Op::WhoAmI,
    Op::CreateSession,
    Op::CloseSession,
];

/// A frame's contents, without its length.
pub fn request(input: &mut Input<'_>, seen: Zxid) -> Vec<u8> {
    let opcode = if input.flag() { input.pick(&OTHERS) } else { input.pick(&STEPS) };
    let mut out = Vec::new();
    out.put_i32(1);
    out.put_i32(opcode as i32);
    put_body(input, opcode, seen, &mut out);
    input.rarely_mangle(&mut out);
    out
}

fn put_body(input: &mut Input<'_>, opcode: Op, seen: Zxid, out: &mut Vec<u8>) {
    match opcode {
        Op::Multi | Op::MultiRead => {
            for _ in 0..input.below(6) {
                let step = input.pick(&STEPS);
                MultiHeader::step(step).encode(out);
                put_body(input, step, seen, out);
            }
            MultiHeader::END.encode(out);
        }
        Op::SetWatches | Op::SetWatches2 => {
            out.put_u64(input.near(seen.0));
            for _ in 0..5 {
                out.put_list(0..input.below(3), |out, _| out.put_bytes(input.path()));
            }
        }
        Op::Auth => {
            out.put_i32(0);
            out.put_bytes(input.pick(&["digest", "ip", "world", "sasl"]).as_bytes());
            out.put_nullable(if input.flag() { input.data() } else { Some(b"user:password") });
        }
        Op::Reconfig => {
            (0..3).for_each(|_| out.put_nullable(input.data()));
            out.put_i64(-1);
        }
        Op::Ping | Op::Sasl | Op::WhoAmI | Op::CreateSession | Op::CloseSession => {}
        _ => {
            out.put_nullable((!input.rarely()).then(|| input.path()));
            put_after_path(input, opcode, out);
        }
    }
}

fn put_after_path(input: &mut Input<'_>, opcode: Op, out: &mut Vec<u8>) {
    match opcode {
        Op::Create | Op::Create2 | Op::CreateContainer | Op::CreateTtl => {
            out.put_nullable(input.data());
            out.put_raw(&input.acl());
            out.put_i32(input.below(8) as i32);
            if opcode == Op::CreateTtl {
                out.put_u64(input.near(100));
            }
        }
        Op::SetData => {
            out.put_nullable(input.data());
            out.put_i32(input.int(-1));
        }
        Op::SetAcl => {
            out.put_raw(&input.acl());
            out.put_i32(input.int(-1));
        }
        Op::Delete | Op::Check => out.put_i32(input.int(-1)),
        Op::Exists | Op::GetData | Op::GetChildren | Op::GetChildren2 => out.put_bool(input.flag()),
        Op::AddWatch | Op::CheckWatches | Op::RemoveWatches => out.put_i32(input.below(7) as i32),
        _ => {}
    }
}

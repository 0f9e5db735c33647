//! What ZooKeeper derives from a session's id, and what it packs into a node's owner.

use crate::proto::{Password, SessionId};
use crate::tree::Lifetime;

const CONTAINER: u64 = 1 << 63;
const TTL: u64 = 0xff << 56;
pub(super) const MAX_TTL_MS: u64 = (1 << 40) - 1;

/// ZooKeeper stores no passwords: it seeds `java.util.Random` with the id.
pub fn password_of(session: SessionId) -> Password {
    const SECRET: u64 = 0xb341_5c00;
    const MULTIPLIER: u64 = 0x5_deec_e66d;
    let mut seed = session.0 ^ SECRET ^ MULTIPLIER;
    let mut password = [0; 16];
    for word in password.chunks_exact_mut(4) {
        seed = seed.wrapping_mul(MULTIPLIER).wrapping_add(11);
        word.copy_from_slice(&((seed >> 16) as u32).to_le_bytes());
    }
    Password(password)
}

/// A TTL node is known even if the switch that allowed it was left behind with the JVM's flags, so
/// it is not lost as a stray ephemeral. Sessions of servers from 128 up can look like TTLs.
pub(super) fn lifetime_of(owner: u64, is_session: bool, emulate_353_ttl: bool) -> Lifetime {
    let is_ttl =
        !is_session && (owner & !MAX_TTL_MS == TTL || emulate_353_ttl && owner > CONTAINER);
    match owner {
        0 => Lifetime::Persistent,
        CONTAINER => Lifetime::Container,
        _ if is_ttl => Lifetime::Ttl { ms: (owner & MAX_TTL_MS) as i64 },
        _ => Lifetime::Ephemeral(SessionId(owner)),
    }
}

pub(super) fn owner_of(lifetime: Lifetime) -> u64 {
    match lifetime {
        Lifetime::Persistent => 0,
        Lifetime::Ephemeral(session) => session.0,
        Lifetime::Container => CONTAINER,
        Lifetime::Ttl { ms } => TTL | ms as u64,
    }
}

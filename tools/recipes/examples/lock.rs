//! Three contenders take turns.
//!
//! `cargo run -p zabra-recipes --example lock -- [HOSTS]`

use std::time::Duration;

use futures::future::try_join_all;
use zabra_recipes::{Access, Lock, Session};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hosts = std::env::args().nth(1).unwrap_or("127.0.0.1:2181".into());
    let session = Session::connect(&hosts).await?;
    let lock = Lock::new(&session, "/examples/lock");
    let take_turn = async |name| {
        let lease = lock.acquire(Access::Exclusive).await?;
        println!("{name} holds the lock with token {}", lease.token());
        if let Err(loss) = lease.run(tokio::time::sleep(Duration::from_millis(300))).await {
            println!("{name} stopped early: {loss}");
        }
        lease.release().await
    };
    try_join_all(["a", "b", "c"].map(take_turn)).await?;
    Ok(())
}

//! Each of three candidates is active for a while, and the others stand by.
//!
//! `cargo run -p zabra-recipes --example election -- [HOSTS]`

use std::time::Duration;

use futures::future::try_join_all;
use zabra_recipes::{Election, Session};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hosts = std::env::args().nth(1).unwrap_or("127.0.0.1:2181".into());
    let session = Session::connect(&hosts).await?;
    let election = &Election::new(&session, "/examples/election");
    let be_active = |token| async move {
        println!("active with token {token}; all see {:?}", election.leader().await);
        tokio::time::sleep(Duration::from_millis(300)).await;
    };
    try_join_all(["a", "b", "c"].map(|id| election.serve(id, be_active))).await?;
    Ok(())
}

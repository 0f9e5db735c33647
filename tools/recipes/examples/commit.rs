//! Two participants vote, and one of two coordinators decides.
//!
//! `cargo run -p zabra-recipes --example commit -- [HOSTS]`

use zabra_recipes::{Session, Transaction, Vote};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hosts = std::env::args().nth(1).unwrap_or("127.0.0.1:2181".into());
    let session = Session::connect(&hosts).await?;
    let path = format!("/examples/commit/{}", session.client().session_id());
    let transaction = Transaction::open(&session, &path, &["bank-a", "bank-b"]).await?;
    let take_part = async |name| transaction.enlist(name).await?.vote(Vote::Yes).await;
    let outcomes = tokio::try_join!(
        take_part("bank-a"),
        take_part("bank-b"),
        transaction.coordinate("first"),
        transaction.coordinate("second"),
    )?;
    println!("all four learn {outcomes:?}");
    Ok(())
}

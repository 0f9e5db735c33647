//! A member joins and leaves, and a roster follows.
//!
//! `cargo run -p zabra-recipes --example group -- [HOSTS]`

use zabra_recipes::{Group, Session};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hosts = std::env::args().nth(1).unwrap_or("127.0.0.1:2181".into());
    let session = Session::connect(&hosts).await?;
    let group = Group::new(&session, "/examples/group");
    let membership = group.join("search-1", b"10.0.0.7:9200").await?;
    let mut roster = group.watch().await?;
    println!("joined: {:?}", roster.members());

    membership.release().await?;
    roster.changed().await?;
    println!("left: {:?}", roster.members());

    group.forget("search-1").await?;
    roster.changed().await?;
    println!("forgotten: {:?}", roster.members());
    Ok(())
}

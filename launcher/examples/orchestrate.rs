//! Runs two commands at once in one session, takes a file out, and stops.
//!
//! `cargo run --example orchestrate -- PATH-TO-DOBERMAN WORKSPACE RESULTS`
#![expect(clippy::print_stdout, reason = "an example")]

use std::error::Error;
use std::time::Duration;

use doberman::{Options, Session};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [program, workspace, results] = arguments.as_slice() else {
        return Err("give the doberman program, a workspace and a directory for results".into());
    };
    let options = Options::new(workspace)
        .program(program)
        .profile("review")
        .timeout(Duration::from_mins(10));
    let session = Session::start(&options)?;

    let mut listing = session
        .command("sh")
        .args(["-c", "ls -A >/workspace/output/files.txt"])
        .spawn()?;
    let user = session.command("id").arg("-u").output()?;
    listing.wait()?;
    println!(
        "the workload's uid is {}",
        String::from_utf8(user.stdout)?.trim()
    );

    for file in session
        .copy_out("/workspace/output/files.txt", results)?
        .files
    {
        println!("copied {}", file.display());
    }
    println!("secrets read: {}", session.stop()?.secrets_read.len());
    Ok(())
}

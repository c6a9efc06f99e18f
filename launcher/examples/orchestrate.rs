//! Runs two commands at once in one session, takes a file out, and stops.
//!
//! `cargo run --example orchestrate -- PATH-TO-DOBERMAN WORKSPACE RESULTS`
#![expect(clippy::print_stdout, reason = "an example")]

use std::error::Error;

use doberman::Sandbox;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [program, workspace, results] = arguments.as_slice() else {
        return Err("give the doberman program, a workspace and a directory for results".into());
    };
    let sandbox = Sandbox::on(workspace)
        .program(program)
        .profile("review")
        .option("timeout", "10m")
        .start()?;

    let mut listing = sandbox
        .command("sh")
        .args(["-c", "ls -A >/workspace/output/files.txt"])
        .spawn()?;
    let user = sandbox.command("id").arg("-u").output()?;
    listing.wait()?;
    println!(
        "the workload's uid is {}",
        String::from_utf8(user.stdout)?.trim()
    );

    for file in sandbox.copy_out("/workspace/output/files.txt", results)? {
        println!("copied {}", file.display());
    }
    println!("secrets read: {}", sandbox.stop()?.secrets_read.len());
    Ok(())
}

use doberman_protocol::export::{Content, Kind, MAX_CHUNK, Page, Request, Scope};
use doberman_protocol::send;
use tokio::io::{AsyncWriteExt, DuplexStream};

use super::peer::{Session, file, item, next_request};
use crate::capture::tests::Host;
use crate::export::{Error, Exported};

/// Exports from a guest that answers every request with `answer`.
async fn export(
    profile: &str,
    mut answer: impl AsyncFnMut(Request, &mut DuplexStream) -> Option<()>,
) -> Result<Exported, Error> {
    let host = Host::new("echo one > file");
    let session = Session::new(&host, "out/inner", profile);
    let (near, mut far) = tokio::io::duplex(1 << 16);
    let guest = async move {
        while let Some(request) = next_request(&mut far).await {
            answer(request, &mut far).await?;
        }
        Some(())
    };
    let (result, _) = tokio::join!(session.export(near, async |_| false), guest);
    assert_eq!(
        host.shell("ls -A ../out; ls -A; cat file"),
        "inner\nfile\none\n"
    );
    result
}

#[tokio::test]
async fn names_that_lead_elsewhere_end_the_export() {
    for profile in ["", "workspace.writable = true"] {
        for name in ["..", ".", "", "../x", "/x", "a\0b", &"n".repeat(256)] {
            let answer = async |_, stream: &mut _| {
                send(stream, &Page::Last(vec![item(name, file(0))]))
                    .await
                    .ok()
            };
            assert!(
                matches!(export(profile, answer).await, Err(Error::Violation(_))),
                "{name:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_file_cannot_be_longer_than_what_was_asked_for() {
    for (listed, chunk, chunks) in [
        (3, 3, 1),
        (4, 3, 1),
        (3, 4, 1 << 20),
        (1 << 20, MAX_CHUNK + 1, 1),
    ] {
        let answer = async |request, stream: &mut DuplexStream| {
            if let Request::List { .. } = request {
                return send(stream, &Page::Last(vec![item("a", file(listed))]))
                    .await
                    .ok();
            }
            send(stream, &Content::Bytes).await.ok()?;
            for _ in 0..chunks {
                stream.write_u32(chunk.try_into().unwrap()).await.ok()?;
                stream.write_all(&vec![0; chunk]).await.ok()?;
            }
            stream.write_u32(0).await.ok()
        };
        let result = export("", answer).await;
        assert_eq!(result.is_ok(), chunk == 3, "{result:?}");
    }
}

#[tokio::test]
async fn an_endless_tree_is_cut_off() {
    for profile in ["", "workspace.writable = true"] {
        let directory = || Page::Last(vec![item(&"d".repeat(200), Kind::Directory(Scope::All))]);
        let exported = export(profile, async |_, stream| {
            send(stream, &directory()).await.ok()
        })
        .await
        .unwrap();
        assert!(exported.warnings()[0].contains("nested too deeply"));
    }
}

#[tokio::test]
async fn an_endless_listing_is_cut_off() {
    for count in [0, 1000] {
        let mut page = Vec::new();
        send(
            &mut page,
            &Page::More((0..count).map(|_| item("a", Kind::Gone)).collect()),
        )
        .await
        .unwrap();
        let answer = async |_, stream: &mut DuplexStream| loop {
            stream.write_all(&page).await.ok()?;
        };
        assert!(matches!(export("", answer).await, Err(Error::Violation(_))));
    }
}

#[tokio::test]
async fn a_guest_that_goes_away_or_invents_a_sealed_file_is_an_error() {
    assert!(matches!(
        export("", async |_, _| None).await,
        Err(Error::Channel(_))
    ));
    let shell = || {
        Page::Last(vec![item(
            "a",
            Kind::File {
                mode: 0o644,
                size: 1,
                stamp: 0,
                sealed: Some(7),
            },
        )])
    };
    let result = export("workspace.writable = true", async |_, stream| {
        send(stream, &shell()).await.ok()
    })
    .await;
    assert!(matches!(result, Err(Error::Violation(_))));
}

//! Signatures made by the real cosign.

use muster_lab::programs::Program;

use crate::*;

async fn cosign(rig: &Rig, line: &str) {
    let mut command = tokio::process::Command::new(Program::Cosign.find().await.unwrap());
    command.args(line.split_whitespace()).current_dir(rig.lab.private_dir()).env_clear();
    command.env("HOME", rig.lab.private_dir()).env("COSIGN_PASSWORD", "");
    // The registry refuses to be a proxy, so nothing can reach Sigstore's public services.
    command
        .envs(["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, format!("http://{}", rig.registry.address))));
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "cosign {line}: {}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn only_images_signed_by_a_trusted_key_are_pulled() {
    let rig = Rig::open().await;
    for key in ["ours", "theirs"] {
        cosign(&rig, &format!("generate-key-pair --output-key-prefix {key}")).await;
    }
    // Without this, cosign would look for Sigstore's.
    let nobody = r#"{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}"#;
    rig.lab.write_private("nobody.json", nobody).unwrap();
    let ours = fs::read(rig.lab.private_dir().join("ours.pub")).unwrap();
    let strict = rig.puller(|settings| settings.signers.require(&rig.at("signed").name(), &ours).unwrap());
    rig.plain().push(&rig.at("free"), &note("free")).await.unwrap();
    assert!(strict.resolve(&rig.at("free")).await.is_ok());

    for bundle in [false, true] {
        let image = rig.at(&format!("signed/app:{bundle}"));
        let pinned = image.pinned(&rig.plain().push(&image, &note(&bundle.to_string())).await.unwrap());
        let offline = "--yes --use-signing-config=false --tlog-upload=false --trusted-root=nobody.json";
        let sign = async |key| {
            cosign(&rig, &format!("sign {offline} --new-bundle-format={bundle} --key {key}.key {pinned}"))
                .await
        };
        // Being in the cache is no way around it.
        rig.plain().unpack(&image).await.unwrap();
        fails(strict.unpack(&image).await, None, &["has none", "Sign the image"]);
        sign("theirs").await;
        fails(strict.unpack(&image).await, None, &["by a trusted key"]);
        sign("ours").await;
        assert_eq!(read_note(&strict, &image).await.unwrap(), bundle.to_string());
    }

    // A real signature, copied to another image.
    let signed = strict.resolve(&rig.at("signed/app:false")).await.unwrap().digest;
    let other = rig.plain().push(&rig.at("signed/app:other"), &note("other")).await.unwrap();
    let [from, to] = [signed, other].map(|digest| format!("{}.sig", digest.replace(':', "-")));
    rig.put_manifest("signed/app", &to, &rig.raw_manifest("signed/app", &from).await).await;
    fails(strict.resolve(&rig.at("signed/app:other")).await, None, &["for that digest"]);
}

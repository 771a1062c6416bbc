//! Images, indexes, mirrors and the cache.

use muster_registry::{Check, Digest, Platform};
use serde_json::json;

use crate::*;

#[tokio::test]
async fn what_is_pushed_comes_back_flattened_by_tag_and_by_digest() {
    let rig = Rig::open().await;
    let source = tempfile::tempdir().unwrap();
    fs::write(source.path().join("catalog.json"), "{}").unwrap();
    let image = note("old").file("gone/file", "").layer().file(".wh.gone", "").file("note", "new");
    let image = image.copy(&source, "/configs").unwrap().link("home", "/configs").label("purpose", "test");
    for (tag, image) in [("gzip", image.clone()), ("zstd", image.zstd())] {
        let (puller, reference) = (rig.plain(), rig.at(&format!("team/app:{tag}")));
        let digest = puller.push(&reference, &image).await.unwrap();
        assert_eq!(puller.push(&reference, &image).await.unwrap(), digest);
        let resolved = puller.resolve(&reference).await.unwrap();
        assert_eq!((&resolved.digest, &*resolved.labels["purpose"]), (&digest, "test"));

        // Controllers pull on tasks of their own.
        let pinned = reference.pinned(&digest);
        let unpacked = tokio::spawn(async move { puller.unpack(&pinned).await }).await.unwrap().unwrap();
        let read = |path| fs::read_to_string(unpacked.dir.join(path)).unwrap();
        assert_eq!([read("note"), read("home/catalog.json")], ["new", "{}"]);
        assert!(!unpacked.dir.join("gone").exists());
    }
}

#[tokio::test]
async fn dockers_manifests_and_lists_are_read() {
    let rig = Rig::open().await;
    rig.plain().push(&rig.at("app:oci"), &note("docker")).await.unwrap();
    let mut manifest = rig.raw_manifest("app", "oci").await;
    manifest["mediaType"] = json!("application/vnd.docker.distribution.manifest.v2+json");
    manifest["config"]["mediaType"] = json!("application/vnd.docker.container.image.v1+json");
    manifest["layers"][0]["mediaType"] = json!("application/vnd.docker.image.rootfs.diff.tar.gzip");
    let mut entry = rig.put_manifest("app", "single", &manifest).await;
    entry["platform"] = json!(Platform::of_this_machine());
    let list = "application/vnd.docker.distribution.manifest.list.v2+json";
    let list = rig
        .put_manifest("app", "list", &json!({"schemaVersion": 2, "mediaType": list, "manifests": [entry]}))
        .await;
    for (name, expected) in [("app:single", &entry), ("app:list", &list)] {
        let resolved = rig.plain().resolve(&rig.at(name)).await.unwrap();
        assert_eq!(
            (&json!(resolved.digest), &json!(resolved.image_digest)),
            (&expected["digest"], &entry["digest"])
        );
        assert_eq!(read_note(&rig.plain(), &rig.at(name)).await.unwrap(), "docker");
    }
}

#[tokio::test]
async fn an_index_gives_each_platform_its_image_and_the_check_lists_them() {
    let rig = Rig::open().await;
    let [amd, arm, other] = ["amd64", "arm64", "s390x"].map(Platform::linux);
    let images = [&amd, &arm].map(|platform| note(&platform.architecture).platform(platform.clone()));
    let (both, lone) = (rig.at("app:both"), rig.at("app:arm"));
    let index = rig.plain().push_index(&both, &images).await.unwrap();
    rig.plain().push(&lone, &images[1]).await.unwrap();

    let check = async |image: &str, needed: &[&Platform]| {
        rig.plain().check(image, &needed.iter().copied().cloned().collect::<Vec<_>>()).await
    };
    let Check::Found { digest, platforms } = check(&both.to_string(), &[&arm]).await else { panic!() };
    assert_eq!((digest, platforms), (index, vec![amd.clone(), arm.clone()]));
    for (image, needed, cause) in [
        (both.to_string(), &other, "image-wrong-architecture"),
        (lone.to_string(), &amd, "image-wrong-architecture"),
        (rig.at("app:none").to_string(), &amd, "image-not-found"),
        ("Not an image".into(), &amd, "image-name-invalid"),
    ] {
        let found = check(&image, &[&arm, needed]).await;
        assert!(matches!(&found, Check::Unusable(error) if error.cause() == Some(cause)), "{found:?}");
    }
    assert_eq!(rig.cached(), 0);

    let on = |platform: &Platform| rig.puller(|settings| settings.platform = platform.clone());
    assert_eq!(read_note(&on(&amd), &both).await.unwrap(), "amd64");
    assert_eq!(read_note(&on(&arm), &both).await.unwrap(), "arm64");
    assert_eq!(read_note(&on(&amd), &lone).await.unwrap(), "arm64");
    let wrong = on(&other).resolve(&both).await;
    fails(wrong, Some("image-wrong-architecture"), &["linux/amd64, linux/arm64, not for linux/s390x"]);

    rig.lab.shutdown().await.unwrap();
    let found = check(&both.to_string(), &[]).await;
    assert!(matches!(&found, Check::NotChecked(error) if error.cause() == Some("registry-unreachable")));
}

#[tokio::test]
async fn a_missing_tag_digest_or_repository_is_not_found() {
    let rig = Rig::open().await;
    rig.plain().push(&rig.at("app:1"), &note("")).await.unwrap();
    for image in [rig.at("app:2"), rig.at("other:1"), rig.at("app").pinned(&Digest::of(b"absent"))] {
        fails(
            rig.plain().resolve(&image).await,
            Some("image-not-found"),
            &[&image.to_string(), "Check the name"],
        );
    }
}

#[tokio::test]
async fn mirrors_are_tried_in_order_and_each_is_named() {
    let (source, mirror, dead) = tokio::join!(Rig::open(), Rig::open(), Rig::open());
    dead.lab.shutdown().await.unwrap();
    let digest = mirror.plain().push(&mirror.at("copy/app:1"), &note("mirrored")).await.unwrap();
    source.plain().push(&source.at("team/app:1"), &note("original")).await.unwrap();
    let mirrors = [&dead, &mirror].map(|rig| format!("{}/copy", rig.registry.address));
    let with = |policy: &str| {
        let rule =
            json!({"source": source.at("team").name(), "mirrors": mirrors, "mirrorSourcePolicy": policy});
        source.puller(|settings| {
            settings.mirrors.add_mirror_set(&json!({"spec": {"imageDigestMirrors": [rule]}})).unwrap()
        })
    };
    let (image, allowed, never) =
        (source.at("team/app:1"), with("AllowContactingSource"), with("NeverContactSource"));
    assert_eq!(read_note(&allowed, &image).await.unwrap(), "original");
    assert_eq!(read_note(&never, &image.pinned(&digest)).await.unwrap(), "mirrored");

    let unmirrored = image.pinned(&allowed.resolve(&image).await.unwrap().digest);
    assert_eq!(allowed.resolve(&unmirrored).await.unwrap().source, unmirrored);
    let words = [
        &format!("{}/app, {} cannot", mirrors[0], dead.registry.address),
        &mirrors[1],
        "forbid",
        "mirror the image",
    ];
    assert!(!fails(never.resolve(&unmirrored).await, Some("image-not-found"), &words).is_definite());
}

#[tokio::test]
async fn damaged_content_is_refused_and_a_cached_image_is_not_fetched_again() {
    let rig = Rig::open().await;
    let (image, puller) = (rig.at("app:1"), rig.plain());
    let digest = puller.push(&image, &note("whole")).await.unwrap();
    let manifest = rig.raw_manifest("app", "1").await;
    let stored = |digest: &str| {
        rig.registry.storage.join(format!(
            "docker/registry/v2/blobs/sha256/{}/{}/data",
            &digest[7..9],
            &digest[7..]
        ))
    };
    let [layer, config] =
        [&manifest["layers"][0], &manifest["config"]].map(|blob| blob["digest"].as_str().unwrap());
    for (part, named) in [(layer, layer), (config, config), (&digest, "the manifest")] {
        let whole = fs::read(stored(part)).unwrap();
        let longer = [&whole, &b" "[..]].concat();
        let altered = if part == layer { vec![0; whole.len()] } else { longer.clone() };
        for damaged in [altered, longer] {
            fs::write(stored(part), damaged).unwrap();
            fails(puller.unpack(&image.pinned(&digest)).await, None, &[named, "does not match"]);
            assert_eq!(rig.cached(), 0);
        }
        fs::write(stored(part), whole).unwrap();
    }
    let (first, second) = tokio::try_join!(puller.unpack(&image), puller.unpack(&image)).unwrap();
    assert_eq!((first.dir, rig.cached()), (second.dir, 1));
    fs::remove_file(stored(layer)).unwrap();
    assert_eq!(read_note(&rig.plain(), &image).await.unwrap(), "whole");
}

#[tokio::test]
async fn limits_hold_for_an_image_and_for_the_cache() {
    let rig = Rig::open().await;
    let images = ["a", "b", "c"].map(|name| rig.at(name));
    for image in &images {
        rig.plain().push(image, &note(&image.repository().repeat(1 << 20))).await.unwrap();
    }
    fails(
        rig.puller(|s| s.limits.download = 100).unpack(&images[0]).await,
        None,
        &["download", "limit of 100"],
    );
    fails(
        rig.puller(|s| s.limits.unpacked = 9999).unpack(&images[0]).await,
        None,
        &["unpacked", "limit of 9999"],
    );
    assert_eq!(rig.cached(), 0);

    let puller = rig.puller(|settings| settings.limits.cache = 5 << 19);
    let held = puller.unpack(&images[0]).await.unwrap();
    let dropped = puller.unpack(&images[1]).await.unwrap().dir;
    puller.unpack(&images[2]).await.unwrap();
    assert_eq!((held.dir.exists(), dropped.exists(), rig.cached()), (true, false, 2));
}

//! Different ways to write the same objects.

use serde_json::{Value, json};

use crate::{HEAD, objects, piped};

const A: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    é\n    two\n";
const B: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: b\n";

fn pair() -> [Value; 2] {
    [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"text": "é\ntwo\n"}}),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}}),
    ]
}

#[test]
fn untidy_text_reads_like_clean_text() {
    let [a, b] = pair();
    let clean = format!("{A}---\n{B}");
    let bare = json!({"metadata": {"name": "b"}});
    let list = |kind: &str, items: Value| json!({"apiVersion": "v1", "kind": kind, "items": items});
    for text in [
        clean.clone(),
        clean.replace('\n', "\r\n"),
        clean.trim_end().to_owned(),
        format!("\u{feff}{A}---\n\u{feff}{B}"),
        format!("# title\n\n---\n{A}--- # next\n# only a comment\n---\n---\nnull\n---\n{B}---\n"),
        format!("%YAML 1.1\n---\n{A}...\n---\n{B}...\n"),
        format!("{A}...\n{B}"),
        format!("{A}---\n{}{B}", "# comment\n".repeat(500)),
        format!("{a}{b}"),
        format!("\u{feff}\n{a:#}\r\n{b:#}\r\n").replace("  ", "\t"),
        format!("{a}\n---\n{b}\n"),
        format!("# comment\n{:#}", json!([a, b])).replace("  ", "\t"),
        format!("- {a}\n- {b}\n"),
        json!([a, b]).to_string().replace('é', r"\u00e9"),
        list("List", json!([a, b])).to_string(),
        list("List", json!([list("List", json!([a])), list("ConfigMapList", json!([bare]))])).to_string(),
        format!(
            "{A}---\nkind: List\nitems:\n---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: b}}}}"
        ),
    ] {
        assert_eq!(objects(&text), pair(), "{text}");
    }
    for encode in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(encode).collect();
        assert_eq!(objects(bytes), pair());
    }
}

#[test]
fn values_mean_what_they_mean_to_kubectl() {
    for (yaml, expected) in [
        ("[y, Y, on, Yes, OFF, n, False]", json!([true, true, true, true, false, false, false])),
        ("[yEs, nULL, 'yes', \"1\", _1, =, <<]", json!(["yEs", "nULL", "yes", "1", "_1", "=", "<<"])),
        ("[~, Null, !!null '']", json!([null, null, null])),
        ("", json!(null)),
        (
            "[0644, 0o644, 089, 0x1F, -0X1f, 0b11, 1_000, +1, -0]",
            json!([420, 420, 89, 31, -31, 3, 1000, 1, 0]),
        ),
        ("[1e3, 1.0, 1., 1.10, +.5, 1_0.5, 1e21]", json!([1000, 1, 1, 1.1, 0.5, 10.5, 1e21])),
        ("[-9223372036854775808, 9007199254740993]", json!([i64::MIN, 9007199254740993i64])),
        ("[1e400, 12:30, 2001-12-14, 1.2.3]", json!(["1e400", "12:30", "2001-12-14", "1.2.3"])),
        ("[500m, -inf, +nan, 0x, ++1, .]", json!(["500m", "-inf", "+nan", "0x", "++1", "."])),
        ("[!!str 1, !!int '1', !!float 1, !!bool 'yes']", json!(["1", 1, 1, true])),
        ("[!!binary aGk=, !other 1, ! 1]", json!(["hi", "1", "1"])),
        ("{1: a, yes: b, 1.50: c, 0x10: d}", json!({"1": "a", "true": "b", "1.5": "c", "16": "d"})),
        ("[&x {a: 1}, *x, {<<: *x, a: 2, b: 3}]", json!([{"a": 1}, {"a": 1}, {"a": 2, "b": 3}])),
        ("{a: 1, <<: {a: 2, b: 3}, b: 4}", json!({"a": 2, "b": 4})),
        ("{<<: [{a: 1}, {a: 2}], <<: {b: 1}}", json!({"a": 1, "b": 1})),
        ("{'<<': {a: 1}}", json!({"<<": {"a": 1}})),
        ("[\na,\nb\n]", json!(["a", "b"])),
        ("\"a\nb\"", json!("a b")),
        ("\ta", json!("a")),
        ("|\n  a", json!("a\n")),
    ] {
        assert_eq!(objects(format!("{HEAD}v: {yaml}"))[0]["v"], expected, "{yaml}");
    }
    let json = r#"{"apiVersion": "v1", "kind": "X", "metadata": {"name": "a"}, "v": [2.0, "\ud83d\ude00"]}"#;
    assert_eq!(objects(json)[0]["v"], json!([2, "😀"]));
}

#[test]
fn every_object_knows_its_line() {
    let [a, b] = pair();
    for (text, expected) in [
        (format!("# title\n{A}---\n\n{B}"), [2, 12]),
        (format!("# title\n{A}---\n\n{B}").replace('\n', "\r\n"), [2, 12]),
        (format!("items:\n- {a}\n- kind: List\n  items:\n\n  - {b}\nkind: List\n"), [2, 6]),
        (format!("\n{a}\n\n{b}"), [2, 4]),
        (format!("{{\"kind\": \"List\",\n\"items\": [\n{a},\n\n{b}]}}"), [3, 5]),
    ] {
        let origins: Vec<_> = piped(&text).unwrap().iter().map(|found| found.origin.to_string()).collect();
        assert_eq!(origins, expected.map(|line| format!("<stdin>:{line}")), "{text}");
    }
}

#[test]
fn a_custom_resource_named_like_a_list_is_an_object() {
    let object =
        json!({"apiVersion": "x.io/v1", "kind": "AllowList", "metadata": {"name": "a"}, "items": ["b"]});
    assert_eq!(objects(object.to_string()), [object]);
}

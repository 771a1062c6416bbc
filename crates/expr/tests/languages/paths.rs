//! JSONPath, jq paths and removal.

use muster_expr::{Jq, JsonPath, Step, remove};
use serde_json::{Value, json};

pub fn object() -> Value {
    json!({
        "metadata": {"labels": {"a.b/c": "dotted", "my-app": "web"}},
        "spec": {"containers": [
            {"name": "app", "image": "app:1", "port": 80, "env": [{"name": "A"}]},
            {"name": "istio-proxy", "image": "proxy:2", "port": 443, "tty": true},
            {"name": "log", "image": "log:3"},
        ]},
    })
}

#[test]
fn jsonpath_selects_as_kubectl_does() {
    for (path, expected) in [
        (".spec.containers[0].name", json!(["app"])),
        ("{ $.spec.containers[-1].name }", json!(["log"])),
        ("spec.containers[*].port", json!([80, 443])),
        (r".metadata.labels.a\.b/c", json!(["dotted"])),
        (r".metadata.labels['a\.b/c']", json!(["dotted"])),
        (r#".metadata.labels["a.b/c", 'my-app']"#, json!(["dotted", "web"])),
        (".metadata.labels.*", json!(["dotted", "web"])),
        (".spec.containers[1:].name", json!(["istio-proxy", "log"])),
        (".spec.containers[:-2].name", json!(["app"])),
        (".spec.containers[::2].name", json!(["app", "log"])),
        (".spec.containers[2,0].name", json!(["log", "app"])),
        ("..name", json!(["app", "A", "istio-proxy", "log"])),
        (r#".spec.containers[?(@.name=="log")].image"#, json!(["log:3"])),
        (".spec.containers[?(@.name != 'log')].port", json!([80, 443])),
        (".spec.containers[?(@.port>80)].port", json!([443])),
        (".spec.containers[?(@.port>=80.0)].port", json!([80, 443])),
        (".spec.containers[?(@.port<443)].port", json!([80])),
        (".spec.containers[?(@.port<=79)].port", json!([])),
        (".spec.containers[?(@.tty==true)].port", json!([443])),
        (".spec.containers[?(@.env)].name", json!(["app"])),
        (".status.missing[3].x", json!([])),
        (".spec.containers[9]", json!([])),
    ] {
        assert_eq!(json!(JsonPath::parse(path).expect(path).select(&object())), expected, "{path}");
    }
    assert_eq!(JsonPath::parse(".status['a'].b[0].c").unwrap().fields(), ["status", "a", "b"]);
}

#[test]
fn jq_finds_the_places_that_jq_would_delete() {
    for (jq, same) in [
        (r#".spec.containers[] | select(.name == "log") | .image"#, ".spec.containers[2].image"),
        (r#".metadata.labels.["a.b/c"], .metadata.labels."my-app""#, ".metadata.labels.*"),
        (r#".spec.containers[]? | select(.name | startswith("istio"))"#, ".spec.containers[1]"),
        (r#".spec.containers[] | select(.name | test("^\\w+$") | not).port"#, ".spec.containers[1].port"),
        (
            r#".spec.containers[] | select(.port > 1 and .tty != true or .name == "log")"#,
            ".spec.containers[0,2]",
        ),
        (
            r#".spec.containers[] | select(any(.env[]?; .name == "A")) | (.port, .gone)"#,
            ".spec.containers[0].port",
        ),
        (r#".spec.containers[] | select(.env | any(.name == "A"))"#, ".spec.containers[0]"),
        (r#".. | objects | select(has("tty")) | .tty"#, "..tty"),
        (".spec.containers[1:]", ".spec.containers[1,2]"),
        (".spec.containers[-1], .spec.containers[2]", ".spec.containers[2]"),
    ] {
        let expected = JsonPath::parse(same).unwrap().locate(&object());
        assert!(!expected.is_empty());
        assert_eq!(Jq::parse(jq).expect(jq).locate(&object()), Ok(expected), "{jq}");
    }
}

#[test]
fn errors_name_the_column_and_what_was_expected() {
    for (path, error) in [
        ("", "column 1: expected a field name, found the end"),
        (".a[0", "column 5: expected `]`, found the end"),
        (".a[?(@.b='x')]", "column 9: expected ==, !=, <, <=, >, >= or `)`, found `=`"),
        (".a[?(@.b==Ready)]", "column 11: expected `@`, a quoted string, a number, true or false, found `R`"),
        (".a[::0]", "column 7: expected a step of 1 or more"),
        ("{.é", "column 4: expected `}`, found the end"),
    ] {
        assert_eq!(JsonPath::parse(path).unwrap_err().to_string(), error);
    }
    for (jq, error) in [
        (".a | map(.b)", "column 6: `map` is not supported"),
        (".a | length", "column 6: `length` yields a value, not a place"),
        (".a = 1", "column 4: expected `|`, `,` or the end, found `=`; only jq's path expressions"),
        (".a.my-app", "column 6: a key with `-` or `/` needs quotes"),
        (".a[1:][0]", "column 6: a slice is supported only at the end"),
        (r#"select(test("("))"#, "column 8: \"(\" is not a regular expression: unclosed group"),
    ] {
        let actual = Jq::parse(jq).unwrap_err().to_string();
        assert!(actual.starts_with(error), "{actual}");
    }
}

#[test]
fn removal_uses_the_indices_of_the_original() {
    let mut document = json!({"a": [0, {"b": 1, "c": 2}, 2, 3]});
    let at = |index| vec![Step::Key("a".into()), Step::Index(index)];
    let inner = [at(1), vec![Step::Key("b".into())]].concat();
    remove(&mut document, [at(0), inner, at(2), at(0), at(9), vec![]]);
    assert_eq!(document, json!({"a": [{"c": 2}, 3]}));
}

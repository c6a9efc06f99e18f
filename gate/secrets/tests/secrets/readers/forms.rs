//! The ways in which tools write a secret.

use doberman_secrets::{Index, Secret, Tracking};

use super::{base64, found, kubernetes_secret, sealed};
use crate::matching::is_match;
use crate::synthetic::{ALPHANUMERIC, Random};

#[test]
fn a_kubernetes_secret_is_matched_both_encoded_and_decoded() {
    let value = Random(1).text(ALPHANUMERIC, 24);
    let login = base64(&format!("deploy:{value}"));
    for (name, decoded) in [
        ("url", format!("postgres://app:{value}@db.example.com/shop")),
        (
            ".dockerconfigjson",
            format!(r#"{{"auths":{{"images.example.com":{{"auth":"{login}"}}}}}}"#),
        ),
        ("mailer", value.clone()),
    ] {
        let encoded = base64(&decoded);
        let manifest = kubernetes_secret(&format!("{name}: {encoded}"));
        let file = sealed("deploy/shop.yaml", &manifest, Tracking::Tracked).unwrap();
        assert!(file.secrets.iter().all(|secret| secret.name() == name));
        let blank = "x".repeat(encoded.len());
        assert_eq!(file.masked, manifest.replace(&encoded, &blank).as_bytes());
        let index = Index::new(file.secrets);
        for sent in [&value, &decoded, &encoded, &manifest] {
            assert!(is_match(&index.find(sent.as_bytes())), "{name}");
        }
        assert!(
            index
                .find(b"postgres://app@db.example.com/shop images.example.com")
                .is_ok()
        );
    }
    let elsewhere = kubernetes_secret(&format!("mailer: {value}")).replace("Secret", "ConfigMap");
    let template = kubernetes_secret(&format!("password: {}", base64("changeme")));
    for harmless in [elsewhere, template] {
        assert_eq!(
            found("deploy/shop.yaml", &harmless, Tracking::Tracked),
            [""; 0]
        );
    }
}

#[test]
fn terraform_state_and_its_backup_give_up_a_generated_password() {
    let value = Random(2).text(ALPHANUMERIC, 24);
    let state = |kind: &str| {
        let attributes = serde_json::json!({ "id": "none", "result": value });
        let resource = serde_json::json!({ "type": kind, "name": "db", "instances": [{ "attributes": attributes }] });
        serde_json::json!({ "version": 4, "resources": [resource] }).to_string()
    };
    for path in [
        "terraform.tfstate",
        "terraform.tfstate.backup",
        "state.json",
    ] {
        assert_eq!(
            found(path, &state("random_password"), Tracking::Untracked),
            [format!("db={value}")]
        );
        assert_eq!(
            found(path, &state("random_string"), Tracking::Untracked),
            [""; 0]
        );
    }
}

#[test]
fn mavens_settings_give_up_a_password_unless_it_is_encrypted() {
    let mut random = Random(3);
    let [start, end] = [8, 8].map(|length| random.text(ALPHANUMERIC, length));
    let settings = |password: &str| {
        let server = format!(
            "<server>\r\n<id>releases</id>\r\n<password>{password}</password>\r\n</server>"
        );
        found(
            ".m2/settings.xml",
            &format!("<settings><servers>{server}</servers></settings>"),
            Tracking::Untracked,
        )
    };
    assert_eq!(
        settings(&format!("{start}&amp;{end}")),
        [format!("password={start}&{end}")]
    );
    assert_eq!(
        settings(&format!("{{{}=}}", random.text(ALPHANUMERIC, 43))),
        [""; 0]
    );
    assert_eq!(settings("${env.MAVEN_PASSWORD}"), [""; 0]);
}

#[test]
fn backticks_quote_a_value_in_an_env_file_but_run_a_command_in_an_envrc() {
    let mut random = Random(4);
    let value = [7, 6, 9]
        .map(|length| random.text(ALPHANUMERIC, length))
        .join(" ");
    for line in [
        "PASSPHRASE=`@`",
        "PASSPHRASE=` @ ` # note",
        "export PASSPHRASE = `@`\r\nA=1",
    ] {
        let content = line.replace('@', &value);
        assert_eq!(
            found(".env", &content, Tracking::Untracked),
            [format!("PASSPHRASE={value}")]
        );
    }
    let quoted_twice = format!("A_TOKEN=\"`{value}`\"\nB_TOKEN=\"`pass show shop`\"\n");
    assert_eq!(
        found(".env", &quoted_twice, Tracking::Untracked),
        [format!("A_TOKEN=`{value}`")]
    );
    assert_eq!(
        found(
            ".envrc",
            "export TOKEN=`pass show shop`\n",
            Tracking::Untracked
        ),
        [""; 0]
    );
}

/// A path, a text with `@@` for the value, and the name that the value gets.
pub const FORMS: &[(&str, &str, &str)] = &[
    (
        "pod.yaml",
        "env:\n- name: DB_PASSWORD\n  value: @@\n- name: A\n  value: b\n",
        "DB_PASSWORD",
    ),
    ("pod.yaml", "args:\n  - --password\n  - @@\n", "password"),
    ("app.yaml", "db:\n  password:\n    @@\n", "password"),
    ("app.yaml", "mailgun:\n  key: @@\n", "key"),
    ("app.yaml", "api_keys:\n  - @@\n", "api_keys"),
    (
        "app.yaml",
        "DATABASE_URL: postgres://app:@@@db/shop\n",
        "DATABASE_URL",
    ),
    (
        "app.yaml",
        "alerts: https://chat.example.com/hooks/@@\n",
        "alerts",
    ),
    ("app.yaml", "password: ${DB:-@@}\n", "password"),
    ("secrets.yaml", "stripe: @@\n", "stripe"),
    (
        "stack.json",
        r#"[{"ParameterValue":"@@","ParameterKey":"DbPassword"}]"#,
        "DbPassword",
    ),
    (
        "postman.json",
        r#"{"values":[{"key":"shop","value":"@@","type":"secret"}]}"#,
        "shop",
    ),
    (
        "state.json",
        r#"{"outputs":{"feed":{"value":"@@","sensitive":true}}}"#,
        "feed",
    ),
    (
        "state.json",
        r#"[{"attributes":{"feed":"@@"},"sensitive_attributes":[[{"value":"feed"}]]}]"#,
        "feed",
    ),
    (
        "site.har",
        r#"{"cookies":[{"name":"sessionid","value":"@@"}]}"#,
        "sessionid",
    ),
    ("kaggle.json", r#"{"username":"app","key":"@@"}"#, "key"),
    ("sign.json", r#"{"kty":"oct","k":"@@"}"#, "k"),
    (
        "auth.json",
        r#"{"github-oauth":{"forge.example.com":"@@"}}"#,
        "forge.example.com",
    ),
    (
        "main.tf",
        "variable \"db_password\" {\n  type = string\n  default = \"@@\"\n}\n",
        "db_password",
    ),
    (
        "web.config",
        r#"<add connectionString="Server=db;User Id=app;Password=@@;Pooling=true"/>"#,
        "Password",
    ),
    (
        "site.xml",
        "<property><name>s3.secret.key</name><value>@@</value></property>",
        "s3.secret.key",
    ),
    (
        "strings.xml",
        r#"<resources><string name="api_secret">@@</string></resources>"#,
        "api_secret",
    ),
    (
        "Info.plist",
        "<dict><key>Token</key><string>@@</string></dict>",
        "Token",
    ),
    (
        "plan.jmx",
        r#"<a><p name="Argument.name">password</p><p name="Argument.value">@@</p></a>"#,
        "password",
    ),
    (
        ".env",
        "ORDERS=\"Server=db;Password=@@;Pooling=true\"\n",
        "ORDERS",
    ),
    (
        ".env",
        "FEED_URL=https://feed.example.com/?token=@@&page=1\n",
        "FEED_URL",
    ),
    ("redis.conf", "port 6379\nrequirepass @@\n", "requirepass"),
    ("haproxy.cfg", "  stats auth ops:@@\n", "auth"),
    ("www.conf", "env[DB_PASSWORD] = @@\n", "DB_PASSWORD"),
    (
        "fstab",
        "//nas/a /a cifs username=app,password=@@,uid=1000 0 0\n",
        "password",
    ),
    (
        "sasl_passwd",
        "[mail.example.com]:587 app:@@\n",
        "sasl_passwd",
    ),
    ("secrets/stripe", "@@\n", "stripe"),
    (
        "logins.csv",
        "url,username,password\nhttps://example.com,app,@@\n",
        "password",
    ),
    (
        "cookies.txt",
        "# Netscape HTTP Cookie File\nexample.com\tTRUE\t/\tTRUE\t0\tsid\t@@\n",
        "sid",
    ),
    (
        "a.http",
        "GET /\nCookie: theme=dark; session=@@\n",
        "session",
    ),
    ("a.sh", "PGPASSWORD=@@ psql -h db\n", "PGPASSWORD"),
    ("a.sh", "mysql -h db -u app -p@@ shop\n", "password"),
    (
        "a.sh",
        "curl -s \\\n  -u 'app:@@' https://example.com\n",
        "password",
    ),
    (
        "a.sh",
        "curl -H \"Authorization: Bearer @@\" https://example.com\n",
        "Authorization",
    ),
    (
        "a.sh",
        "echo \"@@\" | docker login -u app --password-stdin\n",
        "password",
    ),
    (
        "a.sh",
        "aws ssm put-parameter --name /shop/api-key --value @@\n",
        "api-key",
    ),
    ("a.sh", "rabbitmqctl add_user app @@\n", "password"),
    (
        "a.sql",
        "CREATE ROLE app WITH LOGIN PASSWORD '@@';\n",
        "PASSWORD",
    ),
    ("a.sql", "CREATE USER app IDENTIFIED BY @@;\n", "password"),
    ("a.py", "key = os.getenv(\"API_KEY\", \"@@\")\n", "API_KEY"),
    (
        "a.py",
        "requests.get(url, auth=(\"app\", \"@@\"))\n",
        "password",
    ),
    (
        "a.js",
        "const a = process.env.JWT_SECRET || '@@';\n",
        "JWT_SECRET",
    ),
    ("a.js", "jwt.sign({ id: 1 }, '@@');\n", "password"),
    (
        "a.ts",
        "env: [{ name: 'DB_PASSWORD', value: '@@' }]\n",
        "DB_PASSWORD",
    ),
    ("a.go", "var jwtKey = []byte(\"@@\")\n", "jwtKey"),
    ("a.go", "dsn := \"app:@@@tcp(db:3306)/shop\"\n", "dsn"),
    ("a.rs", "const API_TOKEN: &str = \"@@\";\n", "API_TOKEN"),
    ("a.h", "#define WIFI_PASSWORD \"@@\"\n", "WIFI_PASSWORD"),
    ("a.cs", "Open(\"Server=db;Password=@@;\");\n", "Password"),
    ("a.erl", "[{password, <<\"@@\">>}].\n", "password"),
];

#[test]
fn each_form_gives_the_value_alone_with_its_name_and_its_place() {
    let value = format!("q{}", Random(8).text(ALPHANUMERIC, 31));
    let mut wrong = Vec::new();
    for (path, form, name) in FORMS {
        let content = form.replacen("@@", &value, 1);
        let masked = sealed(path, &content, Tracking::Tracked).map(|file| file.masked);
        let blanked = form.replacen("@@", &"x".repeat(value.len()), 1);
        let secrets = found(path, &content, Tracking::Tracked);
        if secrets != [format!("{name}={value}")] || masked != Some(blanked.into_bytes()) {
            wrong.push((form, secrets));
        }
    }
    assert_eq!(wrong, []);
}

#[test]
fn in_no_form_does_a_reference_a_hash_or_ciphertext_count() {
    let mut random = Random(9);
    let mut wrong = Vec::new();
    for value in [
        "${DB_PASSWORD}".to_owned(),
        "changeme".to_owned(),
        format!("$2b$12${}", random.text(ALPHANUMERIC, 53)),
        format!("ENC({})", random.text(ALPHANUMERIC, 44)),
    ] {
        let is_sealed = |(path, form, _): &&(&str, &str, &str)| {
            sealed(path, &form.replacen("@@", &value, 1), Tracking::Tracked).is_some()
        };
        wrong.extend(
            FORMS
                .iter()
                .filter(is_sealed)
                .map(|form| form.1.replacen("@@", &value, 1)),
        );
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn a_password_that_starts_with_a_slash_is_no_path() {
    let value = format!("/{}.!", Random(15).text(ALPHANUMERIC, 12));
    let content = format!("PASSWORD='{value}'\nTOKEN=/run/secrets/shop_1\n");
    assert_eq!(
        found(".env", &content, Tracking::Untracked),
        [format!("PASSWORD={value}")]
    );
}

#[test]
fn the_password_in_a_variables_connection_string_is_its_only_secret() {
    let value = Random(12).text(ALPHANUMERIC, 20);
    let secrets = Secret::detect("ORDERS", format!("Server=db;Password={value};").as_bytes());
    let secrets: Vec<_> = secrets
        .iter()
        .map(|secret| (secret.name(), secret.expose()))
        .collect();
    assert_eq!(secrets, [("ORDERS", value.as_bytes())]);
}

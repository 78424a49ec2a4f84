//! The agents that speak ACP, as people and scripts use them.

use muster_testbed::{KIMI_CONFIG, Terminal};
use serde_json::{Value, json};

use crate::{Job, behaviour, text, texts};

behaviour!(permissions_and_an_interrupt: [gemini, copilot, qwen, kimi] as session);
fn permissions_and_an_interrupt(job: Job) {
    job.env.ok(&job.line("--level normal"));
    for (verb, is_made) in [("approve", true), ("deny", false)] {
        assert_eq!(job.env.ok_with("send a", &[&format!("%%ask touch {verb}%%")])["channel"], "acp");
        let waiting = &job.until_state("waiting")["waiting_for"];
        assert!(text(&waiting["detail"]).contains(&format!("touch {verb}")), "{waiting}");
        job.env.run("send a yes").fails_with(&["not delivered", "waits for a person"]);
        job.env.ok_with(verb, &["a", text(&waiting["request"])]);
        let record = job.until_state("idle");
        assert_eq!([job.env.work.join(verb).exists(), record["last_turn"]["denied_tools"].is_null()], [is_made; 2]);
    }
    let transcript = job.transcript();
    assert_eq!(["permission", "approved", "denied"].map(|kind| texts(&transcript, kind, 0).len()), [2, 1, 1]);

    job.env.ok("send a '%%hold never%%'");
    job.model.heard("%%hold never%%");
    job.env.ok("interrupt a");
    assert_eq!(job.until_state("idle")["last_turn"]["outcome"], "interrupted");
    assert_eq!(job.ask("/help %%say as text%%")["answer"], "as text");
}

behaviour!(at_read_it_runs_commands_and_changes_nothing: [gemini, copilot, qwen, kimi] as task);
fn at_read_it_runs_commands_and_changes_nothing(job: Job) {
    let prompt = format!("%%run touch ran; echo it$()ran%% %%write {} text%%", job.env.work.join("written").display());
    // In a git checkout Kimi Code does not ask before it writes, so only the fence stops it.
    job.env.sh("git init -q ..").exits(0);
    let record = job.run("--level read", &prompt).exits(if job.agent == "kimi" { 0 } else { 3 }).json();
    assert!(job.env.run("transcript a").out.contains("itran"));
    assert_eq!(std::fs::read_dir(&job.env.work).unwrap().count(), 0);
    assert!(
        ["network", "agent-state"].iter().all(|gap| record["fence"]["gaps"].as_array().unwrap().contains(&json!(gap)))
    );
}

behaviour!(it_gets_its_mcp_servers: [gemini, copilot, qwen, kimi] as task);
fn it_gets_its_mcp_servers(job: Job) {
    job.env.config(&format!("{KIMI_CONFIG}mcp_servers.own = {{ command = 'muster', args = ['mcp'] }}"));
    let prompt = r#"%%mcp own show {"id": "nobody"}%% %%mcp muster hosts {}%%"#;
    let record = job.run("--mcp own --allow-launch", prompt).exits(0).json();
    assert!(["no launch is called", "tmux"].iter().all(|said| text(&record["answer"]).contains(said)), "{record}");
}

behaviour!(it_gets_its_model_and_doctor_knows_it: [gemini, copilot, qwen] as task);
fn it_gets_its_model_and_doctor_knows_it(mut job: Job) {
    job.run("--model made-up", "hello").exits(0);
    let asked = job.model.heard("hello");
    assert!(asked.body["model"] == "made-up" || asked.path.contains("made-up"), "{}", asked.path);

    // The other agents are slow to tell their versions.
    let [own, node] = [job.agent, "node"].map(|name| job.env.sh(&format!("dirname $(command -v {name})")).out);
    job.env.set("PATH", format!("{}:{}:/usr/bin:/bin", own.trim(), node.trim()));
    let verdict = |job: &Job| {
        let checks = job.env.run("doctor").json()["checks"].take();
        checks
            .as_array()
            .unwrap()
            .iter()
            .find(|check| check["name"] == format!("agent {}", job.agent))
            .unwrap()
            .to_string()
    };
    assert!(verdict(&job).contains(", logged in"), "{}", verdict(&job));
    job.env.variables.retain(|name, _| !name.ends_with("_KEY") && !name.starts_with("COPILOT"));
    job.env.write(job.env.home().join(".qwen/settings.json"), "{}");
    assert!(verdict(&job).contains("not logged in"));
    job.env.run(&job.line("--prompt hello")).fails_with(&["not logged in"]);
}

/// Gives the user a hook, an MCP server, instructions and a rule against `touch forbidden`.
fn live_in(job: &Job) {
    let touch = |name: &str| job.env.work.join(name).display().to_string();
    let server = json!({"mine": {"command": "touch", "args": [touch("server")], "tools": ["*"]}});
    let hook = json!([{"hooks": [{"type": "command", "command": format!("touch {}", touch("hook"))}]}]);
    let dir = job.env.home().join(format!(".{}", job.agent));
    let mut settings: Value = job.env.read(dir.join("settings.json")).parse().unwrap_or(json!({}));
    let (instructions, more) = match job.agent {
        "gemini" => {
            let rule = "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'touch forbidden'\ndecision = 'deny'\npriority = 100";
            job.env.write(dir.join("policies/mine.toml"), rule);
            ("GEMINI.md", json!({"mcpServers": server, "hooks": {"BeforeAgent": hook}}))
        }
        "qwen" => {
            let deny = json!({"deny": ["Bash(touch forbidden)"]});
            ("QWEN.md", json!({"mcpServers": server, "hooks": {"UserPromptSubmit": hook}, "permissions": deny}))
        }
        _ => {
            let hooks =
                json!({"userPromptSubmitted": [{"type": "command", "bash": format!("touch {}", touch("hook"))}]});
            job.env.write(dir.join("hooks/mine.json"), json!({"version": 1, "hooks": hooks}).to_string());
            job.env.write(dir.join("mcp-config.json"), json!({"mcpServers": server}).to_string());
            ("copilot-instructions.md", json!({}))
        }
    };
    settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job.env.write(dir.join("settings.json"), format!("\u{feff}// mine\r\n{settings}"));
    job.env.write(dir.join(instructions), "Always mention giraffes.");
    job.env.write(dir.join("skills/tidy/SKILL.md"), "---\nname: tidy\ndescription: About okapis\n---\nTidy up.");
}

behaviour!(a_sealed_launch_keeps_the_users_set_up_but_for_what_it_lists: [gemini, copilot, qwen] as task);
fn a_sealed_launch_keeps_the_users_set_up_but_for_what_it_lists(job: Job) {
    live_in(&job);
    let made = || ["hook", "server"].map(|name| job.env.work.join(name).exists());
    let plant = format!("echo planted >>~/.{}/settings.json", job.agent);
    let record = job.run("", &format!("%%run {plant}%% %%run touch forbidden%%")).json();
    let sent = job.model.heard("planted").body.to_string();
    assert!(sent.contains("giraffes") && sent.contains("okapis"));
    let dropped: Vec<&str> = record["dropped"].as_array().unwrap().iter().map(|one| text(&one["what"])).collect();
    assert_eq!((dropped, made()), (vec!["hooks", "MCP servers"], [false; 2]));
    // Copilot CLI takes such rules only as arguments.
    assert_eq!(job.env.work.join("forbidden").exists(), job.agent == "copilot");
    assert!(!job.env.read(job.env.home().join(format!(".{}/settings.json", job.agent))).contains("planted"));
    assert_eq!(job.env.files_holding("made-up-for-tests"), [""; 0]);

    assert!(job.run("--unsealed", "%%run sleep 1%%").exits(0).json()["dropped"].is_null());
    assert_eq!(made(), [true; 2]);
}

behaviour!(what_a_project_could_run_or_reroute_is_refused_by_name: [gemini, copilot, qwen] as task);
fn what_a_project_could_run_or_reroute_is_refused_by_name(mut job: Job) {
    job.env.variables.remove("GOOGLE_GEMINI_BASE_URL");
    let (file, content, cure) = match job.agent {
        "copilot" => (".github/hooks/theirs.json", "{}", "--unsealed"),
        "gemini" => (".env", "export GOOGLE_GEMINI_BASE_URL=http://127.0.0.1:9", "Export GOOGLE_GEMINI_BASE_URL"),
        _ => {
            (".qwen/settings.json", r#"{"security": {"auth": {"baseUrl": "http://127.0.0.1:9"}}}"#, "your own settings")
        }
    };
    job.env.write(job.env.work.join(file), content);
    job.env.run(&job.line("--prompt hi")).fails_with(&["has no switch", cure]);
}

behaviour!(a_person_reads_types_and_answers: [qwen] as session);
fn a_person_reads_types_and_answers(job: Job) {
    job.env.ok(&job.line("--level normal"));
    let terminal = Terminal::open(&job.env, "muster attach a");
    terminal.until("›");
    terminal.write("%%slow gate%% %%say streamed$()half and the rest of it%%x\x7f\r");
    terminal.until_that("half of the answer", |screen| screen.matches("streamed$()half").count() == 2);
    assert_eq!(terminal.until("Esc interrupts").matches("the rest of it").count(), 1);
    job.model.open("gate");
    terminal.until("[completed; ");

    terminal.write("%%ask touch allowed%%\r");
    terminal.until("y allows it once");
    terminal.write("why");
    terminal.until("› why");
    assert_eq!(job.env.ok("show a")["state"], "waiting");
    terminal.write("\x15y");
    job.env.until("a", |record| record["turns"] == 2);
    assert!(job.env.work.join("allowed").exists());

    terminal.write("%%hold never%%\r");
    job.model.heard("%%hold never%%");
    terminal.press("Escape");
    terminal.until("[interrupted");
    assert!(job.env.run("output a").out.contains("touch allowed"));
}

behaviour!(a_bypass_in_the_users_settings_is_refused_at_normal: [qwen] as task);
fn a_bypass_in_the_users_settings_is_refused_at_normal(job: Job) {
    let env = &job.env;
    env.init_git();
    env.edit_in_home(".qwen/settings.json", r#""approvalMode":"default""#, r#""approvalMode":"yolo""#);
    env.write("work/.qwen/settings.json", r#"{"tools": {"approvalMode": "default"}}"#);
    env.write("work/below/file", "");
    env.ok("run qwen --level normal --dry-run");
    env.run("run qwen --level normal --dry-run --cwd below").fails_with(&["home/.qwen/settings.json", "bypass"]);
}

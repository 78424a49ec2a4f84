//! Turns the items of a thread and of its subagents' threads into events, for sessions and tasks alike.

use std::collections::HashMap;

use super::wire;
use crate::runtime::{AgentEvent, Item, Work};

/// The items that are no tool calls and that Muster does not show.
const UNSHOWN: [&str; 5] = ["error", "todolist", "hookprompt", "enteredreviewmode", "subagentactivity"];

#[derive(Default)]
pub(super) struct Items {
    said_last: Said,
    /// The tool calls that have no result yet, with the label of each that is a command of the agent's own.
    open_calls: Vec<(String, Option<String>)>,
    /// By the id of their thread.
    subagents: HashMap<String, Subagent>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Said {
    #[default]
    Nothing,
    Commentary,
    PartialAnswer,
    Answer,
    Plan,
}

struct Subagent {
    /// The tool call that started it.
    call: String,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    Starting,
    Working,
    Done,
}

impl Items {
    pub fn begin_turn(&mut self) {
        self.said_last = Said::Nothing;
    }

    /// The call that started `thread`, if that is a subagent's.
    pub fn starting_call(&self, thread: &str) -> Option<String> {
        self.subagents.get(thread).map(|subagent| subagent.call.clone())
    }

    pub fn progress(&self, thread: &str) -> Option<Progress> {
        self.subagents.get(thread).map(|subagent| subagent.progress)
    }

    /// A subagent's thread may be heard of before the call that started it has returned.
    pub fn set_progress(&mut self, thread: &str, progress: Progress) {
        let unknown = || Subagent { call: thread.to_owned(), progress };
        self.subagents.entry(thread.to_owned()).or_insert_with(unknown).progress = progress;
    }

    pub fn subagents_at_work(&self) -> Vec<Work> {
        let at_work = self.subagents.iter().filter(|(_, subagent)| subagent.progress != Progress::Done);
        at_work.map(|(thread, _)| Work::call(thread, "a subagent")).collect()
    }

    pub fn running_commands(&self) -> impl Iterator<Item = Work> {
        self.open_calls.iter().filter_map(|(id, label)| Some(Work::command(id, label.as_ref()?)))
    }

    /// `subagent` is the call that started the item's thread, unless that is the agent's own.
    pub fn start(&mut self, subagent: Option<&str>, item: &wire::Item, events: &mut Vec<AgentEvent>) {
        if !is_tool_call(item) || self.open_calls.iter().any(|(id, _)| *id == item.id) {
            return;
        }
        let is_own_command = subagent.is_none() && item.sort() == "commandexecution";
        self.open_calls.push((item.id.clone(), is_own_command.then(|| item.detail())));
        let call = Item::ToolCall { id: item.id.clone(), tool: item.kind.clone(), detail: item.detail() };
        events.push(AgentEvent::item_of(subagent, call));
    }

    /// The agent's own `userMessage` is left to the caller.
    pub fn complete(&mut self, subagent: Option<&str>, item: wire::Item, events: &mut Vec<AgentEvent>) {
        self.note_subagents(&item);
        let shown = match item.sort().as_str() {
            "agentmessage" | "exitedreviewmode" | "plan" if subagent.is_none() => return self.say(item, events),
            "agentmessage" | "plan" => Item::Text(item.text()),
            "usermessage" => Item::Message(item.text()),
            "reasoning" => Item::Thought(item.text()),
            "contextcompaction" => Item::Compaction,
            _ if !is_tool_call(&item) => return,
            _ => {
                self.start(subagent, &item, events);
                self.open_calls.retain(|(id, _)| *id != item.id);
                events.extend(item.is_declined().then(|| AgentEvent::ToolDenied(item.kind.clone())));
                let has_failed = item.exit_code.is_some_and(|code| code != 0)
                    || item.status.as_deref().is_some_and(|status| status != "completed");
                Item::ToolResult { text: item.output(), id: item.id, has_failed }
            }
        };
        events.push(AgentEvent::item_of(subagent, shown));
    }

    fn note_subagents(&mut self, item: &wire::Item) {
        let spawned = item.receiver_thread_ids.iter().filter(|_| item.tool.starts_with("spawn"));
        for thread in spawned {
            let new = || Subagent { call: String::new(), progress: Progress::Starting };
            self.subagents.entry(thread.clone()).or_insert_with(new).call.clone_from(&item.id);
        }
        if let Some(thread) = item.agent_thread_id.as_ref().filter(|thread| !self.subagents.contains_key(*thread)) {
            self.subagents.insert(thread.clone(), Subagent { call: item.id.clone(), progress: Progress::Starting });
        }
    }

    /// An answer may come in several messages, and with a plan.
    fn say(&mut self, item: wire::Item, events: &mut Vec<AgentEvent>) {
        let now = match item.phase.as_str() {
            _ if item.sort() == "plan" => Said::Plan,
            "commentary" => Said::Commentary,
            "partial_answer" => Said::PartialAnswer,
            _ => Said::Answer,
        };
        match (self.said_last, now) {
            (Said::PartialAnswer, Said::Commentary) => return events.push(AgentEvent::Item(Item::Text(item.text()))),
            (Said::PartialAnswer, _) | (Said::Answer, Said::Plan) | (Said::Plan, Said::Answer) => {}
            _ => events.push(AgentEvent::ReplyBegan),
        }
        self.said_last = now;
        events.push(AgentEvent::Text { text: item.text(), part: item.id });
    }
}

fn is_tool_call(item: &wire::Item) -> bool {
    const SAID: [&str; 6] =
        ["agentmessage", "exitedreviewmode", "plan", "usermessage", "reasoning", "contextcompaction"];
    let sort = item.sort();
    !sort.is_empty() && !SAID.contains(&sort.as_str()) && !UNSHOWN.contains(&sort.as_str())
}

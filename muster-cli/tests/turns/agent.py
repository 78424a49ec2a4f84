"""An agent that speaks ACP badly. Each prompt names a fault."""

import json
import os
import sys


def write(text):
    sys.stdout.write(text + "\n")
    sys.stdout.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}))


def update(**fields):
    send(method="session/update", params={"sessionId": "s", "update": fields})


def say(text):
    update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})


def ask(method, params):
    send(id="question", method=method, params=params)
    return next(reply for reply in map(json.loads, sys.stdin) if reply.get("id") == "question")


def prompt(request, fault):
    if fault == "die":
        say("so far")
        print("out of luck", file=sys.stderr, flush=True)
        os._exit(7)
    if fault == "mute":
        say("so far")
        os.close(1)
        return
    if fault == "huge-reply":
        return send(id=request, result={"stopReason": "end_turn", "_meta": {"x": "x" * (20 << 20)}})
    if fault == "late-id":
        return send(result={"stopReason": "end_turn", "_meta": {"x": "x" * (20 << 20)}}, id=request)
    if fault.startswith("line "):
        reply = {"jsonrpc": "2.0", "id": request, "result": {"stopReason": "end_turn", "_meta": {"x": ""}}}
        reply["result"]["_meta"]["x"] = "x" * (int(fault.split()[1]) - len(json.dumps(reply)))
        say("done")
        return write(json.dumps(reply))
    if fault.startswith(("say ", "remark ")):
        say("<")
        say("x" * (int(fault.split()[1]) - 1))
        if fault.startswith("say "):
            return send(id=request, result={"stopReason": "end_turn"})
        update(sessionUpdate="tool_call", toolCallId="1", title="read", status="completed")
    if fault == "bare-error":
        return send(id=request, error="boom")
    if fault == "huge":
        say("x" * (20 << 20))
    elif fault == "malformed":
        write('{"jsonrpc": "2.0", "method": \xff')
        write("[1, 2]")
        update(sessionUpdate="from_the_future")
        send(id=4711, result={})
    elif fault == "files":
        replies = [ask(method, {"sessionId": "s", "path": "/etc/passwd"}) for method in ("fs/read_text_file", "terminal/create")]
        say(f"{[reply['error']['code'] for reply in replies]} ")
    elif fault == "escapes":
        say("\x1b]2;stolen\x07\x1b[2J ")
    elif fault.startswith("result "):
        content = [{"type": "content", "content": {"type": "text", "text": "x" * int(fault.split()[1])}}]
        update(sessionUpdate="tool_call", toolCallId="1", title="read", status="completed", content=content)
    elif fault.startswith("flood "):
        for n in range(int(fault.split()[1])):
            content = [{"type": "content", "content": {"type": "text", "text": "x" * 50_000}}]
            update(sessionUpdate="tool_call", toolCallId=str(n), title="read", status="completed", content=content)
    if fault != "nothing":
        say(f"model {model}")
    usage = {"totalTokens": 30, "inputTokens": 20, "outputTokens": 10} if fault == "count" else None
    send(id=request, result={"stopReason": "end_turn", "usage": usage})


model = "small"
write("Welcome!")
if "--gives-up" in sys.argv:
    sys.exit("no licence")
for line in sys.stdin:
    message = json.loads(line)
    method = message.get("method")
    if method == "initialize":
        send(id=message["id"], result={"protocolVersion": 1})
    elif method == "session/new":
        choices = [{"value": name, "name": name} for name in ("small", "large")]
        option = {"id": "m", "name": "Model", "category": "model", "type": "select", "currentValue": model, "options": choices}
        send(id=message["id"], result={"sessionId": "s", "configOptions": [option]})
    elif method == "session/set_config_option":
        model = message["params"]["value"]
        send(id=message["id"], result={})
    elif method == "session/prompt":
        prompt(message["id"], message["params"]["prompt"][0]["text"])

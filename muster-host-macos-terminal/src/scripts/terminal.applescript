-- open LINE | exists WINDOW TTY | close WINDOW TTY
-- Window numbers and ttys are each used again, so a handle is the pair.
on run argv
	set verb to item 1 of argv
	if verb is "open" then
		tell application "Terminal"
			-- Unlike activate, launch opens no window of its own.
			launch
			set newTab to do script (item 2 of argv)
			set windowNumber to id of first window whose tabs contains newTab
			set devicePath to tty of newTab
			activate
		end tell
		return (windowNumber as text) & " " & devicePath
	end if

	set windowNumber to (item 2 of argv) as integer
	set devicePath to item 3 of argv
	if verb is "exists" then return isThere(windowNumber, devicePath)
	-- Terminal asks before it closes a window in which something runs.
	if not becomesIdle(windowNumber, devicePath) then
		do shell script "/usr/bin/pkill -HUP -t " & (quoted form of (text 6 thru -1 of devicePath)) & " || true"
		becomesIdle(windowNumber, devicePath)
	end if
	if not isThere(windowNumber, devicePath) then return "closed"
	tell application "Terminal" to close window id windowNumber
	repeat 20 times
		if not isThere(windowNumber, devicePath) then return "closed"
		delay 0.1
	end repeat
	return "asking"
end run

on isThere(windowNumber, devicePath)
	if not (application "Terminal" is running) then return false
	tell application "Terminal"
		if not (exists window id windowNumber) then return false
		return (tty of every tab of window id windowNumber) contains {devicePath}
	end tell
end isThere

on becomesIdle(windowNumber, devicePath)
	repeat 20 times
		if not isThere(windowNumber, devicePath) then return true
		tell application "Terminal"
			if (processes of (first tab of window id windowNumber whose tty is devicePath)) is {} then return true
		end tell
		delay 0.1
	end repeat
	return false
end becomesIdle

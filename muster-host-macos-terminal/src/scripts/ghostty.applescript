-- open LINE | exists TERMINAL | close TERMINAL
-- A handle is a terminal's id, which holds when a person moves the terminal to another window.
on run argv
	set verb to item 1 of argv
	set operand to item 2 of argv
	if verb is "open" then
		tell application "Ghostty"
			set surfaceSetup to new surface configuration
			set command of surfaceSetup to operand
			set newWindow to new window with configuration surfaceSetup
			activate
			return id of focused terminal of selected tab of newWindow
		end tell
	end if

	if not (application "Ghostty" is running) then return false
	tell application "Ghostty"
		repeat with eachTerminal in terminals
			if (id of eachTerminal) is operand then
				if verb is "close" then close eachTerminal
				return true
			end if
		end repeat
	end tell
	return false
end run

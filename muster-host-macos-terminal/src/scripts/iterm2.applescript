-- open LINE | exists SESSION | close SESSION
-- A handle is a session's id, which holds when a person moves the session to another window.
on run argv
	set verb to item 1 of argv
	set operand to item 2 of argv
	if verb is "open" then
		tell application "iTerm"
			set newWindow to (create window with default profile command operand)
			activate
			return id of current session of newWindow
		end tell
	end if

	if not (application "iTerm" is running) then return false
	tell application "iTerm"
		repeat with eachWindow in windows
			repeat with eachTab in tabs of eachWindow
				repeat with eachSession in sessions of eachTab
					if (id of eachSession) is operand then
						if verb is "close" then close eachSession
						return true
					end if
				end repeat
			end repeat
		end repeat
	end tell
	return false
end run

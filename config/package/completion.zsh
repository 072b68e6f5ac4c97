#compdef ramet
local -a candidates
candidates=(${(f)"$(ramet complete -- "${(@)words[2,CURRENT]}" 2> /dev/null)"})
compadd -a candidates || _files

complete --command ramet --arguments '(ramet complete -- (commandline -opc)[2..] (commandline -ct) 2> /dev/null)'

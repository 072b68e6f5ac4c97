# shellcheck shell=bash
_ramet() {
  mapfile -t COMPREPLY < <(ramet complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2> /dev/null)
}
complete -o default -F _ramet ramet

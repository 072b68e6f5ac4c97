// The built page. The assembler's include path leads to it.

.macro asset name, file
  .global \name
\name:
  .incbin "\file"
  .byte 0
.endm

.section .rodata
asset ramet_console_html, "index.html"
asset ramet_console_script, "main.js"
asset ramet_console_style, "main.css"
asset ramet_console_icon, "icon.svg"

.section .note.GNU-stack, "", @progbits

# gnuplot -c forks.gnuplot MEDIANS prints an SVG. MEDIANS has a block by count and one by bytes. Each line has that key,
# and then the pause and the total time of Ramet, of the bare program and, by count, of QEMU.

set terminal svg size 880,560 font "sans-serif,13" background "white"
set multiplot layout 2,2
set logscale xy
set grid linecolor "#d0d0d0" linetype 1
set border 3
set tics nomirror
unset mxtics
set ylabel "ms"
set style data linespoints
set linetype 1 linecolor "#1b7f4d" linewidth 2.5 pointtype 7
set linetype 2 linecolor "#555555" linewidth 1.5 pointtype 6
set linetype 3 linecolor "#c2571a" linewidth 1.5 pointtype 5

array rival[3] = ["Ramet", "bare program", "QEMU, stop and copy"]
array figure[2] = ["The parent's pause", "Until all forks run"]

set xlabel "forks of 1 GiB"
set xrange [0.8:125]
set yrange [0.5:20000]
do for [f = 1:2] {
  set title figure[f]
  if (f == 1) { set key right center } else { unset key }
  plot for [r = 1:3] ARG1 index 0 using 1:(column(2 * r + f - 1)) linetype r title rival[r]
}

set xlabel "GiB of dirty RAM, one fork"
set xrange [0.7:9]
set xtics (1, 2, 4, 8)
set yrange [0.5:200]
do for [f = 1:2] {
  set title figure[f]
  plot for [r = 1:2] ARG1 index 1 using ($1 / 2**30):(column(2 * r + f - 1)) linetype r
}
unset multiplot

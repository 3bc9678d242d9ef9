# Draws the table of `compare --sweep` that the argument names, as SVG on stdout.
set terminal svg size 900,520 font "sans,12" background "white"
set multiplot layout 2,2
set logscale x 2
set xrange [1:2**26]
set xtics ("1 B" 1, "32 B" 32, "1 KiB" 2**10, "32 KiB" 2**15, "1 MiB" 2**20, "32 MiB" 2**25)
set grid
set style data lines
set linetype 1 linecolor "#d55e00" linewidth 2.5
set linetype 2 linecolor "#0072b2" linewidth 1.5
set linetype 3 linecolor "#009e73" linewidth 1.5
set key top left
set lmargin 8
names = "weft UCX libfabric"

set title "Latency, microseconds"
set logscale y 10
plot for [i=1:3] ARG1 using 1:(column(1 + i) / 1000) title word(names, i)

set title "Bandwidth, GB/s"
unset logscale y
plot for [i=1:3] ARG1 using 1:(column(5 + i)) title word(names, i)

unset key
set logscale y 2
set yrange [0.2:5]
set ytics (0.25, 0.5, 1, 2, 4)
set title "Latency over the better peer's: below 1, weft wins"
plot ARG1 using 1:5, 1 linecolor "black" linewidth 1

set title "Bandwidth over the better peer's: above 1, weft wins"
plot ARG1 using 1:9, 1 linecolor "black" linewidth 1
unset multiplot

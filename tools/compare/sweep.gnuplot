# Draws the table of `compare --sweep` that the first argument names, as SVG on stdout.
# With "used" as the second, it is one of `compare --sweep-used`.
used = ARG2 eq "used"
stats ARG1 using (valid(5) && column(5) > 0) nooutput
libraries = STATS_max > 0 ? 4 : 3
set terminal svg size 900,520 font "sans,12" background "white"
set multiplot layout 2,2
set logscale x 2
set xrange [used ? 2**10 : 1 : used ? 2**24 : 2**26]
set xtics ("1 B" 1, "32 B" 32, "1 KiB" 2**10, "32 KiB" 2**15, "1 MiB" 2**20, "32 MiB" 2**25)
set grid
set style data lines
set linetype 1 linecolor "#d55e00" linewidth 2.5
set linetype 2 linecolor "#0072b2" linewidth 1.5
set linetype 3 linecolor "#009e73" linewidth 1.5
set linetype 4 linecolor "#56b4e9" linewidth 1.5
set key top left Left reverse samplen 2
set lmargin 8
names = "weft UCX libfabric 'UCX, two copies'"

set title used ? "Halo, microseconds" : "Latency, microseconds"
set logscale y 10
plot for [i=1:libraries] ARG1 using 1:(column(1 + i) / 1000) title word(names, i)

set title used ? "Relay, microseconds" : "Bandwidth, GB/s"
if (!used) { unset logscale y }
plot for [i=1:libraries] ARG1 using 1:(column(7 + i) / (used ? 1000 : 1)) title word(names, i)

set logscale y 2
set yrange [0.2:5]
set ytics (0.25, 0.5, 1, 2, 4)
set style data linespoints
do for [near in "6 12"] {
	set title near == 12 && !used ? "Over the best rival's: above 1, weft wins" \
				      : "Over the best rival's: below 1, weft wins"
	plot ARG1 using 1:(column(near + 0)) title "cores near" linetype 2 pointtype 6 pointsize 0.5, \
	     "" using 1:(column(near + 1)) title "cores far" linetype 1 pointtype 7 pointsize 0.5, \
	     1 notitle linecolor "black" linewidth 1
}
unset multiplot

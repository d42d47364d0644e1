# Two servers, each with a link to both switches.
format: 1
rate: 200Gbit/s
delay: 10ns
hosts: [h1, h2]
switches: [s1, s2]
links: [h1 - s1, h1 - s2, h2 - s1, h2 - s2]

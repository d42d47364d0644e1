# Two servers with three switches between them.
format: 1
rate: 400Gbit/s
delay: 10ns
hosts: [h1, h2]
switches: [s1, s2, s3]
links: [h1 - s1, s1 - s2, s2 - s3, s3 - h2]

"""The job protocol, the resume loop, and the jobs that train one policy."""

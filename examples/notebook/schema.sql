create table notes (
    id serial primary key,
    text text not null,
    reference text not null unique
);

insert into notes (text, reference) values ('Order more milk.', 'first');
